"""Queries on issues: the guard's records that reveal them, and where each one occurs."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Integer,
    LargeBinary,
    exists,
    false,
    func,
    or_,
    select,
    type_coerce,
)

from agentguard.messages import Json
from agentguard.store.agents import by_agent, in_conversations_of
from agentguard.store.conversations import read_stored
from agentguard.store.database import Database, batches, rows_in, upsert
from agentguard.store.outcomes import FAILED, SUCCEEDED, WRONG_AUDIT
from agentguard.store.schema import (
    conversations,
    decisions,
    findings,
    issues,
    occurrences,
    reviews,
)
from agentguard.triage.issues import PERIODS, Cell, Example, Pattern, Timeline


class Occurrence(NamedTuple):
    """One issue in one conversation. `weight` is the share of a failure that it accounts for."""

    conversation: str
    issue: str
    message: int
    weight: float


def steps_with_broken_rules(database: Database, agent: str | None) -> Iterator[tuple[str, Json]]:
    """Yield the conversation's id and the decision, for each step in which a rule may be broken."""
    body = type_coerce(decisions.c.body, LargeBinary)
    query = select(decisions.c.conversation, body).where(by_agent(decisions, agent))
    with database.transaction() as connection:
        for id, text in connection.execute(query.execution_options(yield_per=2000)):
            if b'"rule:' in text:  # Most steps break no rule, and need not be parsed.
                yield id, json.loads(text)


def adverse_reviews(database: Database, agent: str | None) -> Sequence[Any]:
    """Return the reviews in which a person turned an action down, or an audit found it wrong."""
    was_turned_down = reviews.c.verdict.is_not(None) & (reviews.c.correct == false())
    query = select(*reviews.c["conversation", "decision", "verdict", "turned_down"])
    query = query.where(or_(was_turned_down, WRONG_AUDIT), by_agent(reviews, agent))
    with database.transaction() as connection:
        return connection.execute(query.order_by(reviews.c.created)).all()


def places_of_steps(database: Database, ids: Iterable[str]) -> dict[str, int]:
    """For each step of these conversations, return the index of the message that it wrote."""
    places: dict[str, int] = {}
    for part in batches(ids, 300):
        with database.transaction() as connection:
            for stored in read_stored(connection, part).values():
                places |= stored.places()
    return places


def conversation_times(database: Database) -> dict[str, float]:
    """Return, by id, when each conversation ended or, if that is unknown, when it was stored."""
    with database.transaction() as connection:
        query = select(conversations.c.id, conversations.c.time)
        return {row.id: row.time for row in connection.execute(query)}


def replace_issues(
    connection: Connection, patterns: Mapping[str, Pattern], found: Iterable[Occurrence]
) -> None:
    """Store an analysis's issues in place of the last one's."""
    connection.execute(occurrences.delete())
    connection.execute(issues.delete())
    upsert(connection, issues, [{"id": id, "body": p.model_dump()} for id, p in patterns.items()])
    for part in batches(found, 5000):
        kept = _stored(connection, {occurrence.conversation for occurrence in part})
        upsert(connection, occurrences, [o._asdict() for o in part if o.conversation in kept])
    forget_deleted_sources(connection)


def forget_deleted_sources(connection: Connection) -> None:
    """Erase what issues keep of deleted conversations: an error's text, and a judged cause."""
    connection.execute(issues.delete().where(~exists().where(occurrences.c.issue == issues.c.id)))
    for id, body in connection.execute(select(issues)).all():
        if (sources := set(body["judged_from"])) and _stored(connection, sources) != sources:
            unjudged = body | {"cause": None, "fix": None, "judged_by": None, "judged_from": []}
            upsert(connection, issues, [{"id": id, "body": unjudged}])


def _stored(connection: Connection, ids: set[str]) -> set[str]:
    column = conversations.c.id
    return {id for (id,) in rows_in(connection, select(column), column, ids)}


def patterns(database: Database) -> dict[str, Pattern]:
    """Return what each issue of the last analysis is, by its id."""
    with database.transaction() as connection:
        return {id: Pattern.model_validate(body) for id, body in connection.execute(select(issues))}


_JOINED = occurrences.join(findings, occurrences.c.conversation == findings.c.conversation)
_WEIGHT = func.sum(occurrences.c.weight).filter(findings.c.success.is_not(True))
"""A conversation that has been marked as fine since the analysis no longer counts as harm."""


def _chosen(since: float, agent: str | None) -> ColumnElement[bool]:
    return (findings.c.time >= since) & in_conversations_of(findings.c.conversation, agent)


def issue_cells(database: Database, since: float, agent: str | None) -> tuple[list[Cell], Timeline]:
    """Add up the analysed conversations from the time `since` on, for `rank_issues`."""
    chosen, time = _chosen(since, agent), findings.c.time
    counts = func.count(), func.count().filter(SUCCEEDED), func.count().filter(FAILED)
    with database.transaction() as connection:
        overall = select(func.min(time), func.max(time), *counts).where(chosen)
        start, end, count, succeeded, failed = connection.execute(overall).one()
        timeline = Timeline(start or 0, end or 0)
        # A trend needs all conversations only in two halves, which is much quicker to count.
        middle = timeline.start + timeline.width * (PERIODS // 2)
        later = connection.scalar(select(func.count()).where(chosen, time >= middle)) or 0
        cells = [Cell("", 0, 0, count - later, succeeded, failed, 0)]
        cells.append(Cell("", 0, PERIODS // 2, later, 0, 0, 0))

        # In SQLite, SQLAlchemy's floor() is a Python function, and CAST would round in PostgreSQL.
        periods = (time - timeline.start) / timeline.width
        is_sqlite = connection.dialect.name == "sqlite"
        period = (periods if is_sqlite else func.floor(periods)).cast(Integer).label("period")
        groups = occurrences.c.issue, findings.c.goal
        query = select(*groups, period, *counts, func.coalesce(_WEIGHT, 0)).select_from(_JOINED)
        rows = connection.execute(query.where(chosen).group_by(*groups, "period")).all()
    return [*cells, *map(Cell._make, rows)], timeline


def examples_of(
    database: Database, issue: str, since: float, agent: str | None, limit: int, offset: int = 0
) -> list[Example]:
    """Return conversations that show an issue, the clearest first."""
    columns = occurrences.c
    query = select(columns.conversation, columns.message).select_from(_JOINED)
    query = query.where(columns.issue == issue, _chosen(since, agent))
    query = query.order_by(columns.weight.desc(), columns.conversation.desc())
    with database.transaction() as connection:
        rows = connection.execute(query.limit(limit).offset(offset))
        return [Example(conversation=id, message=message) for id, message in rows]
