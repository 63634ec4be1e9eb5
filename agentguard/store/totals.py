"""Queries that count and add up, for the dashboard's overview and for the analysis."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import func, select

from agentguard.messages import Json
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


def guard_totals(database: Database) -> dict[str, GuardTotals]:
    """Return the totals of every conversation that has a recorded decision, by its id."""
    with database.transaction() as connection:
        return {id: GuardTotals(*totals) for id, *totals in connection.execute(GUARD_TOTALS)}


def first_and_last_time(database: Database) -> tuple[float | None, float | None]:
    """Return the times of the oldest and the newest conversation, or None for an empty store."""
    time = conversations.c.time
    with database.transaction() as connection:
        # SQLite reads an end of an index directly only when a query asks for one end.
        return connection.scalar(select(func.min(time))), connection.scalar(select(func.max(time)))


def count_conversations(database: Database, periods: Iterable[tuple[float, float]]) -> list[int]:
    """Count the conversations in each period, from its start up to but not including its end."""
    time = conversations.c.time
    with database.transaction() as connection:
        return [
            connection.scalar(select(func.count()).where(time >= start, time < end)) or 0
            for start, end in periods
        ]


def hourly_totals(database: Database, first_hour: int) -> list[Json]:
    """Return the guard's totals for each hour from `first_hour` on. Hours count from 1970."""
    with database.transaction() as connection:
        rows = connection.execute(select(hours).where(hours.c.hour >= first_hour))
        return [row._asdict() for row in rows]
