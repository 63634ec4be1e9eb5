"""The links table, by which a later batch of steps finds the conversation that they belong to.

A trace id links to a conversation in one of two ways. It is *named* once a span of the trace gives
a session id. It is *guessed* if the trace was stored before that. A guessed link is never removed,
because a caller may have been given the trace's id as the conversation's.

Conversations with no id are joined by their histories (see `traces.continuations`). The *head* of a
conversation is the set of keys by which the next step will look for it. If its first step continues
a step that has not arrived yet, it also has a *tail*: the key of that missing step.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from agentguard.store.database import batches, rows_in, upsert
from agentguard.store.schema import links
from agentguard.traces.continuations import Heads, History, sole
from agentguard.traces.conversation import Step, as_id

_NAMED, _GUESSED, _HEAD, _TAIL = "named ", "guessed ", "head ", "tail "
_LATEST_BEFORE = (
    select(links.c.conversation)
    .where(links.c.key == bindparam("key"), links.c.time <= bindparam("time"))
    .where(links.c.conversation != bindparam("but"))
    .order_by(links.c.time.desc())
    .limit(2)
)


def present_ids(connection: Connection, ids: Iterable[str]) -> dict[str, str]:
    """Map each id whose conversation was joined to another to the id of that other."""
    return _linked(connection, [_GUESSED], ids)[0]


def former_ids(connection: Connection, ids: Iterable[str]) -> dict[str, str]:
    """Map every earlier id of these conversations to the id that the conversation has now."""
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
    """The head or the tail of a conversation: its keys, and the time of its step."""

    keys: list[str]
    time: float


class Links:
    """The links that one batch reads and changes. `meetings` writes the changes.

    `named` and `guessed` map the batch's trace ids to conversation ids.
    """

    def __init__(self, connection: Connection, traces: Iterable[str]) -> None:
        self._connection, self._now = connection, time.time()
        self.named, self.guessed = _linked(connection, [_NAMED, _GUESSED], traces)
        self._new: dict[str, str] = {}
        self._outdated: list[str] = []
        self._open = Heads()
        self._heads: dict[str, _End] = {}
        self._tails: dict[str, _End] = {}

    def name(self, trace: str, id: str) -> None:
        """Record that a trace gave the conversation `id` as its session."""
        self.named[trace] = self._new[_NAMED + as_id(trace)] = id

    def guess(self, trace: str, id: str) -> None:
        """Record that a trace with no session was put in the conversation `id`."""
        self.guessed[trace] = self._new[_GUESSED + as_id(trace)] = id

    def correct(self, trace: str, id: str) -> None:
        """Replace an earlier guess at a trace's conversation."""
        self._outdated.append(_GUESSED + as_id(trace))
        self.guess(trace, id)

    def close(self, id: str) -> None:
        """Stop joining other traces to a conversation by their histories."""
        self._open.move(id, [])
        self._heads[id] = self._tails[id] = _End([], self._now)

    def move_head(self, id: str, last: Step, carries_on: bool) -> None:
        """Set a conversation's head from its last step.

        `carries_on` says that the step has more history than the conversation's first step had.
        """
        left = History(last.inputs, last.system).left(last.outputs, last.provisional, carries_on)
        self._open.move(id, left)
        self._heads[id] = _End(left, last.start or self._now)

    def move_tail(self, id: str, first: Step) -> None:
        """Set a conversation's tail from its first step."""
        # Only the surest key is used, since the looser keys can match another user's conversation.
        # A nested step that follows a tool call gets no tail: that call is likely in its own trace.
        is_midway = first.nested and first.inputs[-1]["role"] != "user"
        sought = [] if is_midway else History(first.inputs, first.system).sought[:1]
        self._tails[id] = _End(sought, first.start or self._now)

    def carried_on(self, first: Step) -> str | None:
        """Return the id of the conversation that a trace's first step continues, if any."""
        keys = History(first.inputs, first.system).sought
        return sole(self._open.find(key) + self._stored_heads(first.start, key) for key in keys)

    def _stored_heads(self, time: float | None, key: str) -> list[str]:
        # A stored head is out of date once this batch has moved it.
        while moved := self._heads.keys() & (found := self._heads_before(time, key)):
            self._remove(_HEAD, moved)
        return found

    def _heads_before(self, time: float | None, key: str, but: str = "") -> list[str]:
        values = {"key": _HEAD + key, "time": time or self._now, "but": but}
        return list(self._connection.scalars(_LATEST_BEFORE, values))

    def meetings(self) -> Iterator[tuple[str, str]]:
        """Write the changes, then yield the (later, earlier) ids of conversations to be joined.

        Two conversations are one when the later one's tail is a key of the earlier one's head, and
        no other conversation could take the place of either.
        """
        waiting = {id: (at, key) for id, (keys, at) in self._tails.items() for key in keys}
        left = {_TAIL + key for head in self._heads.values() for key in head.keys[:1]}
        since = min((head.time for head in self._heads.values()), default=0)
        self._save()
        query = select(links).where(links.c.time >= since)
        for tail in rows_in(self._connection, query, links.c.key, left):
            waiting[tail.conversation] = tail.time, tail.key.removeprefix(_TAIL)
        tails = Counter(key for _, key in waiting.values())
        claims = {
            later: (key, *self._heads_before(at, key, but=later))
            for later, (at, key) in waiting.items()
            if tails[key] > 1
        }
        rivals = Counter(claims.values())
        for later, (at, key) in sorted(waiting.items(), key=lambda item: item[1]):
            is_contested = later in claims and rivals[claims[later]] > 1
            if not is_contested and (earlier := sole([self._heads_before(at, key, but=later)])):
                yield later, earlier

    def merge(self, later: str, earlier: str) -> None:
        """Give the links of the conversation `later` to `earlier`, which it continues."""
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
