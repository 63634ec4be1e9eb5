"""Queries that count and add up, for the dashboard's overview and for the analysis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Executable, func, select

from agentguard.messages import Json
from agentguard.store.agents import by_agent, in_conversations_of
from agentguard.store.database import Database
from agentguard.store.schema import conversations, decisions, hours

GUARD_TOTALS = select(
    decisions.c.conversation,
    func.count().filter(decisions.c.escalate).label("escalations"),
    func.min(decisions.c.confidence).filter(decisions.c.guarded).label("confidence"),
).group_by(decisions.c.conversation)
"""Selects each conversation's id and its `GuardTotals`."""


class GuardTotals(NamedTuple):
    """How often the guard paused one conversation, and its lowest confidence in a guarded step."""

    escalations: int = 0
    confidence: float | None = None


def guard_totals(database: Database, agent: str | None = None) -> dict[str, GuardTotals]:
    """Return the totals of every conversation that has a recorded decision, by its id."""
    query = GUARD_TOTALS.where(by_agent(decisions, agent))
    with database.transaction() as connection:
        return {id: GuardTotals(*totals) for id, *totals in connection.execute(query)}


def first_and_last_time(
    database: Database, agent: str | None = None
) -> tuple[float | None, float | None]:
    """Return the times of the oldest and the newest conversation, or None if there is none."""
    time, own = conversations.c.time, in_conversations_of(conversations.c.id, agent)
    with database.transaction() as connection:
        # SQLite reads an end of an index directly only when a query asks for one end.
        first = connection.scalar(select(func.min(time)).where(own))
        return first, connection.scalar(select(func.max(time)).where(own))


def count_conversations(
    database: Database, periods: Sequence[tuple[float, float]], agent: str | None = None
) -> list[int]:
    """Count the conversations in each period, from its start up to but not including its end."""
    time = conversations.c.time
    counts = [select(func.count()).where(time >= start, time < end) for start, end in periods]
    with database.transaction() as connection:
        if not agent:
            return [connection.scalar(count) or 0 for count in counts]
        # Finding an agent's conversations is the slow part, so one query covers every period.
        query = select(*(func.count().filter(time >= start, time < end) for start, end in periods))
        own = in_conversations_of(conversations.c.id, agent)
        return list(connection.execute(query.where(own)).one())


def hourly_totals(database: Database, first_hour: int, agent: str | None = None) -> list[Json]:
    """Return the guard's totals for each hour from `first_hour` on. Hours count from 1970.

    One agent's totals are added up from its stored decisions, and lack samples, tokens and seconds.
    """
    query = select(hours).where(hours.c.hour >= first_hour)
    with database.transaction() as connection:
        rows = connection.execute(_hours_of(agent, first_hour) if agent else query)
        return [row._asdict() for row in rows]


def _hours_of(agent: str, first_hour: int) -> Executable:
    columns, hour = decisions.c, func.floor(decisions.c.time / 3600).label("hour")
    query = select(
        hour,
        func.count().label("decisions"),
        func.count().filter(columns.guarded).label("guarded"),
        func.count().filter(columns.escalate).label("escalations"),
        func.count(columns.confidence).filter(columns.guarded).label("measured"),
        func.coalesce(func.sum(columns.confidence).filter(columns.guarded), 0).label("confidence"),
    )
    return query.where(by_agent(decisions, agent), columns.time >= first_hour * 3600).group_by(hour)
