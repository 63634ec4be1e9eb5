"""How a later batch finds a conversation: by a trace, a former id, or either end of its history.

A conversation with no id has a *head*, the keys that its last step left. If its first step
carries on one that has not arrived, it also has a *tail*, the key that it waits for.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, select

from agentguard.store.database import batches, rows_in, upsert
from agentguard.store.schema import links
from agentguard.traces.conversation import Step, as_id
from agentguard.traces.joining import Heads, History

_TRACE, _FORMERLY, _HEAD, _TAIL = "trace ", "formerly ", "head ", "tail "
_LATEST_BEFORE = (
    select(links.c.conversation)
    .where(links.c.key == bindparam("key"), links.c.time <= bindparam("time"))
    .order_by(links.c.time.desc())
    .limit(bindparam("count"))
)


def present_id(former: str) -> ColumnElement[Any]:
    """That of the conversation which this one became part of, or null."""
    found = select(links.c.conversation).filter_by(key=_FORMERLY + as_id(former))
    return found.limit(1).scalar_subquery()


def present_ids(connection: Connection, ids: Iterable[str]) -> dict[str, str]:
    """The same for many, of which only the former ids are listed."""
    return _linked(connection, {_FORMERLY + as_id(id): id for id in ids})


def _linked(connection: Connection, names: dict[str, str]) -> dict[str, str]:
    rows = rows_in(connection, select(links), links.c.key, names)
    return {names[row.key]: row.conversation for row in rows}


class _End(NamedTuple):
    keys: list[str]
    time: float


class Links:
    """Those of one batch, which are written together."""

    def __init__(self, connection: Connection, traces: Iterable[str]) -> None:
        self._connection, self._now = connection, time.time()
        self.homes = _linked(connection, {_TRACE + as_id(trace): trace for trace in traces})
        """The conversation of each of the batch's traces."""
        self.formerly: dict[str, str] = {}
        self._open = Heads()
        self._heads: dict[str, _End] = {}
        self._tails: dict[str, _End] = {}

    def move_head(self, id: str, last: Step, carries_on: bool) -> None:
        left = History(last.inputs).left(last.outputs, last.provisional, carries_on)
        self._open.move(id, left)
        self._heads[id] = _End(left, last.start or self._now)

    def move_tail(self, id: str, first: Step) -> None:
        # Only the surest key waits, since by the others a stranger would pass for a retry. And
        # a nested step's call is likely in its own trace, where a stranger's must not stand in.
        is_midway = first.nested and first.inputs[-1]["role"] != "user"
        sought = [] if is_midway else History(first.inputs).sought[:1]
        self._tails[id] = _End(sought, first.start or self._now)

    def carried_on(self, first: Step) -> str | None:
        for key in History(first.inputs).sought:
            # A stored head is out of date once this batch has moved it.
            if id := self._open.find(key) or self._head_before(first.start, key, self._heads):
                return id
        return None

    def _head_before(self, time: float | None, key: str, but: Collection[str]) -> str | None:
        values = {"key": _HEAD + key, "time": time or self._now, "count": len(but) + 1}
        stored = self._connection.scalars(_LATEST_BEFORE, values).all()
        return next((id for id in stored if id not in but), None)

    def meetings(self) -> Iterator[tuple[str, str]]:
        """Saves, and gives each conversation whose tail now meets a head, with the head's."""
        waiting = {id: (at, key) for id, (keys, at) in self._tails.items() for key in keys}
        left = {_TAIL + head.keys[0] for head in self._heads.values()}
        since = min((head.time for head in self._heads.values()), default=0)
        self.save()
        query = select(links).where(links.c.time >= since)
        for tail in rows_in(self._connection, query, links.c.key, left):
            waiting[tail.conversation] = tail.time, tail.key.removeprefix(_TAIL)
        for later, (at, key) in sorted(waiting.items(), key=lambda item: item[1]):
            if earlier := self._head_before(at, key, [later]):
                yield later, earlier

    def merge(self, old: str, new: str, keeps_head: bool) -> None:
        self._open.move(old, [])
        self._heads.pop(old, None)
        self._tails.pop(old, None)
        for names in (self.homes, self.formerly):
            names.update({name: new for name, id in names.items() if id == old})
        self.formerly[old] = new
        self._remove(_TAIL, [old])
        self._remove(_HEAD, [new if keeps_head else old])
        moving = links.update().filter_by(conversation=old)
        self._connection.execute(moving.values(conversation=new))

    def _remove(self, kind: str, ids: Iterable[str]) -> None:
        for part in batches(ids):
            ends = links.c.conversation.in_(part) & links.c.key.startswith(kind)
            self._connection.execute(links.delete().where(ends))

    def save(self) -> None:
        rows = [
            (kind + as_id(name), id, self._now)
            for kind, names in ((_TRACE, self.homes), (_FORMERLY, self.formerly))
            for name, id in names.items()
        ]
        for kind, ends in ((_HEAD, self._heads), (_TAIL, self._tails)):
            self._remove(kind, ends)
            rows += [(kind + key, id, at) for id, (keys, at) in ends.items() for key in keys]
        named = [{"key": key, "conversation": id, "time": at} for key, id, at in rows]
        upsert(self._connection, links, named, keep=True)
        self.homes, self.formerly, self._heads, self._tails = {}, {}, {}, {}
