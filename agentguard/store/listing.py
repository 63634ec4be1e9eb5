"""The query behind the dashboard's list of conversations, with its search and its filters."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Select, SelectBase, func, select

from agentguard.messages import Json
from agentguard.store import search
from agentguard.store.agents import by_agent, in_conversations_of
from agentguard.store.conversations import read_stored
from agentguard.store.database import Database, rows_in
from agentguard.store.outcomes import ids_with_outcome, known_outcomes
from agentguard.store.schema import (
    conversations,
    decisions,
    findings,
    goals,
    reviews,
    search_entries,
)
from agentguard.store.totals import GUARD_TOTALS
from agentguard.traces.conversation import plain

_UNKNOWN = dict.fromkeys(("goal", "status", "escalations", "confidence", "success", "excerpt"))


@dataclass(frozen=True)
class Filter:
    """Which conversations to list. A field that is left at its default matches all of them.

    Attributes:
        query: The words to search for.
        goal: The id of a goal of the last analysis. A merged goal stands for the one it joined.
        status: A status of the last analysis, or "waiting" for those that are in the inbox now.
        success: The outcome that was given to `Store.mark` or `Store.set_outcomes`. With
            none, a conversation has failed if an audit found a wrong action in it.
        escalated: Whether to keep only conversations that the guard has paused.
        agent: The name of an agent.
    """

    query: search.Query | None = None
    goal: int | None = None
    status: str = ""
    success: bool | None = None
    escalated: bool = False
    agent: str | None = None


def list_conversations(
    database: Database, wanted: Filter, offset: int, limit: int
) -> tuple[list[Json], int]:
    """Return summaries of a page of the matching conversations, newest first, and their total."""
    if wanted.query or wanted.success is not None:
        search.catch_up(database)
    with database.transaction() as connection:
        id, moment = conversations.c.id, conversations.c.time
        if wanted.query:
            id, moment = search_entries.c.conversation, search_entries.c.time
        query = select(id).where(in_conversations_of(id, wanted.agent))
        query = query.where(*(id.in_(ids) for ids in _id_lists(wanted)))
        if wanted.query:
            # With "+ 0", SQLite reads the entries in order of time and needs no sort.
            entry = search_entries.c.id + 0 if database.path else search_entries.c.id
            query = query.where(entry.in_(search.matching(connection, wanted.query)))
        # Given an index on the order, PostgreSQL would test row after row, and all of them for a
        # rare word. With "+ 0" it finds all the matches first, and can count them in the same pass.
        in_one_pass = not database.path and bool(wanted.query or wanted.agent)
        ordered = query.order_by((moment + 0 if in_one_pass else moment).desc(), id.desc())
        if in_one_pass:  # PostgreSQL guesses that an agent has 200 conversations, however many.
            connection.exec_driver_sql("SET LOCAL enable_nestloop = off")
        ids, total = _page(connection, ordered, offset, limit, in_one_pass)
        return _summaries(connection, ids, wanted), total


def _page(
    connection: Connection, query: Select[Any], offset: int, limit: int, in_one_pass: bool
) -> tuple[list[str], int]:
    """Return a page of a query's ids, and how many ids the whole query has."""
    page = query.add_columns(func.count().over()) if in_one_pass else query
    rows = connection.execute(page.offset(offset).limit(limit)).all()
    if rows and in_one_pass:
        total = rows[0][1]
    elif len(rows) < limit and (rows or not offset):
        total = offset + len(rows)
    else:
        total = connection.scalar(select(func.count()).select_from(query.order_by(None).subquery()))
    return [row[0] for row in rows], total


def _waiting() -> Select[Any]:
    is_waiting = (reviews.c.status == "pending") & (reviews.c.deadline >= time.time())
    return select(reviews.c.conversation).where(is_waiting, reviews.c.conversation.is_not(None))


def _id_lists(wanted: Filter) -> Iterator[SelectBase]:
    """Yield a query for each filter, which selects the ids of the conversations that pass it."""
    analysed = []
    if wanted.goal is not None:
        joined = select(goals.c.merged_into).filter_by(id=wanted.goal).scalar_subquery()
        analysed.append(findings.c.goal == func.coalesce(joined, wanted.goal))
    if wanted.status == "waiting":
        yield _waiting().where(by_agent(reviews, wanted.agent))
    elif wanted.status:
        statuses = ["ongoing", "waiting"] if wanted.status == "ongoing" else [plain(wanted.status)]
        analysed += [findings.c.status.in_(statuses), findings.c.conversation.not_in(_waiting())]
    if analysed:
        yield select(findings.c.conversation).where(*analysed)
    if wanted.success is not None:
        yield ids_with_outcome(wanted.success)
    if wanted.escalated:
        paused = decisions.c.escalate.is_(True) & by_agent(decisions, wanted.agent)
        yield select(decisions.c.conversation).where(paused)


def current_status(analysed: str | None, is_waiting: bool) -> str | None:
    """Correct the last analysis's status of a conversation by whether it is in the inbox now."""
    return "waiting" if is_waiting else "ongoing" if analysed == "waiting" else analysed


def _summaries(connection: Connection, ids: list[str], wanted: Filter) -> list[Json]:
    columns = (conversations.c[name] for name in ("id", "time", "opening", "size", "version"))
    rows = rows_in(connection, select(*columns), conversations.c.id, ids)
    found = {row.id: row._asdict() | _UNKNOWN for row in rows}
    analysed = select(findings.c.conversation, findings.c.goal, findings.c.status)
    totals = GUARD_TOTALS.where(by_agent(decisions, wanted.agent))
    for extra, table in ((analysed, findings), (totals, decisions)):
        for row in rows_in(connection, extra, table.c.conversation, found):
            values = row._asdict()
            found[values.pop("conversation")] |= values
    waiting = {id for (id,) in rows_in(connection, _waiting(), reviews.c.conversation, found)}
    for id, summary in found.items():
        summary["status"] = current_status(summary["status"], id in waiting)
    for id, success in known_outcomes(connection, found).items():
        found[id]["success"] = success
    if wanted.query:
        for id, stored in read_stored(connection, found).items():
            found[id]["excerpt"] = search.excerpt(stored.conversation.messages, wanted.query)
    return [found[id] for id in ids if id in found]
