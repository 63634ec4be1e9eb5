"""Queries that read whole conversations, and their openings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any, cast

from sqlalchemy import Connection, literal_column, select, union_all

from agentguard.messages import Json, text_of
from agentguard.store.database import Database, rows_in
from agentguard.store.ids import resolved_ids
from agentguard.store.schema import appended, conversations, transcripts
from agentguard.store.step_format import unpack
from agentguard.traces.conversation import Conversation, Step, plain
from agentguard.traces.prefixes import Prefix

_OPENING_LENGTH = 300
# One statement reads both tables, so that a writer cannot move rows between them meanwhile.
_PARTS = union_all(
    select(transcripts, literal_column("-1").label("position")),
    select(*(appended.c[column.name] for column in transcripts.c), appended.c.position),
).subquery()


class StoredConversation:
    """A conversation as it is stored: a summary, a transcript, and the steps appended since."""

    def __init__(self, summary: Any, parts: list[Any]) -> None:
        self.summary, self._parts = summary, parts
        messages = [message for part in parts for message in part.messages]
        extras = {name: value for part in parts for name, value in part.extras.items()}
        self.conversation = Conversation(
            summary.id, messages, extras, summary.started, summary.ended, summary.version
        )

    def places(self) -> dict[str, int]:
        """Return, by step id, the index of the message that each step wrote."""
        first, *later = self._parts
        own = {part.steps["steps"][0][0]: part.position + len(part.messages) - 1 for part in later}
        return dict((first.steps or {}).get("places", {})) | own

    def times(self) -> dict[int, float]:
        """Return when each message was written, by its index, as far as the steps tell."""
        places = self.places()
        ends = ((places.get(step.id), step.end or step.start) for step in self.steps())
        return {place: end for place, end in ends if place is not None and end}

    def steps(self) -> list[Step]:
        """Return the steps that the conversation was assembled from, in order."""
        steps = unpack(self._parts[0].steps, self._parts[0].messages)
        for before, part in pairwise(self._parts):
            (step,) = unpack(part.steps, [before.messages[-1], *part.messages])
            history = cast(Prefix, steps[-1].inputs)
            step.inputs = cast(list[Json], history.branched(len(history), list(step.inputs)))
            step.system = step.system or steps[-1].system
            steps.append(step)
        return steps


def read_stored(connection: Connection, ids: Iterable[str]) -> dict[str, StoredConversation]:
    """Return the conversations that are stored under exactly these ids."""
    rows = rows_in(connection, select(conversations), conversations.c.id, ids)
    summaries, parts = {row.id: row for row in rows}, defaultdict(list)
    rows = rows_in(connection, select(_PARTS), _PARTS.c.conversation, summaries)
    for row in sorted(rows, key=attrgetter("position")):
        parts[row.conversation].append(row)
    return {id: StoredConversation(summaries[id], own) for id, own in parts.items()}


def read_one(database: Database, id: str) -> StoredConversation | None:
    """Return the conversation that has this id, or had it before it was masked or joined."""
    with database.transaction() as connection:
        found = read_stored(connection, resolved_ids(connection, [id]).values())
    return next(iter(found.values()), None)


def opening_of(messages: Iterable[Json], before: str = "") -> str:
    """Return the user's first words. `before` is the opening of the messages before these."""
    said = (text_of(m)[:_OPENING_LENGTH] for m in messages if m["role"] == "user")
    return plain(" · ".join(filter(None, chain([before], said)))[:_OPENING_LENGTH])


def openings(database: Database, ids: Iterable[str]) -> dict[str, str]:
    """Return the first words that the user wrote, by conversation id."""
    query = select(conversations.c.id, conversations.c.opening)
    with database.transaction() as connection:
        return {row.id: row.opening for row in rows_in(connection, query, conversations.c.id, ids)}
