"""Queries that read conversations: one in full, or a page of a filtered list."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from sqlalchemy import select

from agentguard.messages import Json
from agentguard.store.agents import by_agent, in_conversations_of
from agentguard.store.database import Database, rows_in
from agentguard.store.ids import resolved_ids
from agentguard.store.schema import conversations, decisions, findings, transcripts
from agentguard.store.totals import GUARD_TOTALS
from agentguard.traces.conversation import Conversation, plain

WITH_TRANSCRIPTS = select(conversations, transcripts).join(
    transcripts, transcripts.c.conversation == conversations.c.id
)
"""Selects conversations with their messages. `conversation_of` reads its rows."""


def conversation_of(row: Any) -> Conversation:
    """Build a conversation from a row of `WITH_TRANSCRIPTS`."""
    return Conversation(row.id, row.messages, row.extras, row.started, row.ended, row.version)


def read_with_places(database: Database, id: str) -> tuple[Conversation, dict[str, int]] | None:
    """Return a conversation and, by step id, the index of the message that each step wrote."""
    with database.transaction() as connection:
        stored_id = resolved_ids(connection, [id]).values()
        rows = rows_in(connection, WITH_TRANSCRIPTS, conversations.c.id, stored_id)
    return (conversation_of(rows[0]), (rows[0].steps or {}).get("places", {})) if rows else None


def openings(database: Database, ids: Iterable[str]) -> dict[str, str]:
    """Return the first words that the user wrote, by conversation id."""
    query = select(conversations.c.id, conversations.c.opening)
    with database.transaction() as connection:
        return {row.id: row.opening for row in rows_in(connection, query, conversations.c.id, ids)}


def search(
    database: Database,
    *,
    words: str,
    goal: int | None,
    status: str,
    escalated: bool,
    agent: str | None,
    offset: int,
    limit: int,
) -> list[Json]:
    """Return a summary of each matching conversation, newest first. An empty filter matches all.

    `words` is looked for in the user's opening and at the start of the id. `goal` and `status`
    are those of the last analysis. `escalated` keeps only conversations that the guard paused.
    """
    id, opening = conversations.c.id, conversations.c.opening
    query = select(id, conversations.c.time, opening, conversations.c.size, conversations.c.version)
    query, own = query.where(in_conversations_of(id, agent)), by_agent(decisions, agent)
    if words := plain(words.strip()):
        # SQLite's LIKE ignores case already, and is faster without the lower() of icontains.
        contains = opening.contains if database.path else opening.icontains
        query = query.where(
            contains(words, autoescape=True) | id.startswith(words, autoescape=True)
        )
    filters = {"goal": goal, "status": plain(status)}
    if wanted := {name: value for name, value in filters.items() if value}:
        query = query.where(id.in_(select(findings.c.conversation).filter_by(**wanted)))
    if escalated:
        paused = select(decisions.c.conversation).where(decisions.c.escalate.is_(True), own)
        query = query.where(id.in_(paused))
    query = query.order_by(conversations.c.time.desc(), id.desc()).offset(offset).limit(limit)
    analysed = select(findings.c.conversation, findings.c.goal, findings.c.status)
    unknown = dict.fromkeys(("goal", "status", "escalations", "confidence"))
    with database.transaction() as connection:
        found = {row.id: row._asdict() | unknown for row in connection.execute(query)}
        for extra, table in ((analysed, findings), (GUARD_TOTALS.where(own), decisions)):
            for row in rows_in(connection, extra, table.c.conversation, found):
                values = row._asdict()
                found[values.pop("conversation")] |= values
    return list(found.values())
