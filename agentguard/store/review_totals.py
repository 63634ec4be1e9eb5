"""Queries that count verdicts, labels and waiting times for the report.

They read only the index `reviews_for_report`, because a review's row holds a whole conversation.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, func, select

from agentguard.store.daily_totals import Scope
from agentguard.store.retention import DAY
from agentguard.store.schema import reviews
from agentguard.traces.conversation import plain

APPLICATION = "application"
"""The reviewer of a verdict that the application gave, and the source of one given at once."""

_BY_PERSON = reviews.c.reviewer != APPLICATION


def reviews_by_profile(connection: Connection, scope: Scope) -> Sequence[Any]:
    """Return the `number` of reviews for each profile, agent, status, answer and label.

    `by_people` is how many of them a named reviewer answered.
    """
    names = ("profile", "agent", "status", "answer", "sampled", "correct", "observed_correct")
    keys = [reviews.c[name] for name in names]
    counts = func.count().label("number"), func.count().filter(_BY_PERSON).label("by_people")
    return connection.execute(select(*keys, *counts).where(_within(scope)).group_by(*keys)).all()


def waiting_times(connection: Connection, scope: Scope) -> Sequence[float]:
    """Return how many seconds each queued escalation waited for its verdict or its deadline."""
    has_verdict = reviews.c.answer.is_not(None)
    end = case((has_verdict, reviews.c.decided), else_=reviews.c.deadline)
    is_over = has_verdict | (reviews.c.status == "expired")
    query = select(end - reviews.c.created).where(is_over, reviews.c.source != APPLICATION)
    return connection.scalars(query.where(_within(scope))).all()


def latest_answers(connection: Connection, scope: Scope, limit: int) -> Sequence[Any]:
    """Return the `reviewer`, `created` and `decided` of people's latest verdicts and labels."""
    query = select(reviews.c.reviewer, reviews.c.created, reviews.c.decided)
    query = query.where(_within(scope), _BY_PERSON).order_by(reviews.c.decided.desc())
    return connection.execute(query.limit(limit)).all()


def _within(scope: Scope) -> ColumnElement[bool]:
    created = reviews.c.created
    within = (created >= scope.first * DAY) & (created < (scope.last + 1) * DAY)
    # With a bare column SQLite would choose the index by agent, and then read whole rows.
    own = func.coalesce(reviews.c.agent, "") == plain(scope.agent or "")
    return within & own if scope.agent else within
