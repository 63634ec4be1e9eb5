"""How a later batch finds a conversation: by a trace, or by either end of its history.

A trace is linked as *named* once it names its session. One that was filed before that is linked
as *guessed* for good, since its id may have been given out as the conversation's.

A conversation with no id has a *head*, the keys that its last step left. If its first step
carries on one that has not arrived, it also has a *tail*, the key that it waits for.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from agentguard.store.database import batches, rows_in, upsert
from agentguard.store.schema import links
from agentguard.traces.continuations import Heads, History
from agentguard.traces.conversation import Step, as_id

_NAMED, _GUESSED, _HEAD, _TAIL = "named ", "guessed ", "head ", "tail "
_LATEST_BEFORE = (
    select(links.c.conversation)
    .where(links.c.key == bindparam("key"), links.c.time <= bindparam("time"))
    .where(links.c.conversation != bindparam("but"))
    .order_by(links.c.time.desc())
    .limit(1)
)


def present_ids(connection: Connection, ids: Iterable[str]) -> dict[str, str]:
    """For those that became part of another conversation, that one's id."""
    return _linked(connection, [_GUESSED], ids)[0]


def former_ids(connection: Connection, ids: Iterable[str]) -> dict[str, str]:
    """Every id that these conversations had, with the one that it has now."""
    query = select(links).where(links.c.key.startswith(_GUESSED))
    rows = rows_in(connection, query, links.c.conversation, ids)
    return {row.key.removeprefix(_GUESSED): row.conversation for row in rows}


def _linked(connection: Connection, kinds: list[str], ids: Iterable[str]) -> list[dict[str, str]]:
    found: dict[str, dict[str, str]] = {kind: {} for kind in kinds}
    names = {kind + as_id(id): (kind, id) for id in ids for kind in kinds}
    for row in rows_in(connection, select(links), links.c.key, names):
        kind, id = names[row.key]
        found[kind][id] = row.conversation
    return list(found.values())


class _End(NamedTuple):
    keys: list[str]
    time: float


class Links:
    """Those of one batch, which are written together."""

    def __init__(self, connection: Connection, traces: Iterable[str]) -> None:
        self._connection, self._now = connection, time.time()
        self.named, self.guessed = _linked(connection, [_NAMED, _GUESSED], traces)
        self._new: dict[str, str] = {}
        self._outdated: list[str] = []
        self._open = Heads()
        self._heads: dict[str, _End] = {}
        self._tails: dict[str, _End] = {}

    def name(self, trace: str, id: str) -> None:
        self.named[trace] = self._new[_NAMED + as_id(trace)] = id

    def guess(self, trace: str, id: str) -> None:
        self.guessed[trace] = self._new[_GUESSED + as_id(trace)] = id

    def correct(self, trace: str, id: str) -> None:
        self._outdated.append(_GUESSED + as_id(trace))
        self.guess(trace, id)

    def close(self, id: str) -> None:
        """Nothing is joined to it by history any more."""
        self._open.move(id, [])
        self._heads[id] = self._tails[id] = _End([], self._now)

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
            if id := self._open.find(key):
                return id
            # A stored head is out of date once this batch has moved it.
            while (id := self._head_before(first.start, key)) and id in self._heads:
                self._remove(_HEAD, [id])
            if id:
                return id
        return None

    def _head_before(self, time: float | None, key: str, but: str = "") -> str | None:
        values = {"key": _HEAD + key, "time": time or self._now, "but": but}
        found: str | None = self._connection.scalar(_LATEST_BEFORE, values)
        return found

    def meetings(self) -> Iterator[tuple[str, str]]:
        """Saves, and gives each conversation whose tail now meets a head, with the head's."""
        waiting = {id: (at, key) for id, (keys, at) in self._tails.items() for key in keys}
        left = {_TAIL + key for head in self._heads.values() for key in head.keys[:1]}
        since = min((head.time for head in self._heads.values()), default=0)
        self._save()
        query = select(links).where(links.c.time >= since)
        for tail in rows_in(self._connection, query, links.c.key, left):
            waiting[tail.conversation] = tail.time, tail.key.removeprefix(_TAIL)
        for later, (at, key) in sorted(waiting.items(), key=lambda item: item[1]):
            if earlier := self._head_before(at, key, but=later):
                yield later, earlier

    def merge(self, later: str, earlier: str) -> None:
        self._remove(_TAIL, [later])
        self._remove(_HEAD, [earlier])
        moving = links.update().filter_by(conversation=later)
        self._connection.execute(moving.values(conversation=earlier))

    def _remove(self, kind: str, ids: Iterable[str]) -> None:
        for part in batches(ids):
            ends = links.c.conversation.in_(part) & links.c.key.startswith(kind)
            self._connection.execute(links.delete().where(ends))

    def _save(self) -> None:
        for part in batches(self._outdated):
            self._connection.execute(links.delete().where(links.c.key.in_(part)))
        rows = [(key, id, self._now) for key, id in self._new.items()]
        for kind, ends in ((_HEAD, self._heads), (_TAIL, self._tails)):
            self._remove(kind, ends)
            rows += [(kind + key, id, at) for id, (keys, at) in ends.items() for key in keys]
        named = [{"key": key, "conversation": id, "time": at} for key, id, at in rows]
        upsert(self._connection, links, named, keep=True)
