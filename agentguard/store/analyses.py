"""Queries on what an analysis leaves in the store: goals, and a finding for each conversation."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping

from sqlalchemy import Connection, exists, func, select

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.store.agents import in_conversations_of
from agentguard.store.database import Database, batches, rows_in, upsert
from agentguard.store.issues import Occurrence, replace_issues
from agentguard.store.outcomes import FAILED, SUCCEEDED, given_outcomes
from agentguard.store.reviews import OPEN
from agentguard.store.schema import conversations, documents, findings, goals, reviews
from agentguard.traces.conversation import plain
from agentguard.triage.issues import Pattern
from agentguard.triage.tally import NO_REQUEST as NO_REQUEST
from agentguard.triage.tally import Tally

UNNAMED = "Unnamed"
"""The name of a goal whose conversations have all been deleted."""
_IS_SHOWN = goals.c.merged_into.is_(None) & (
    goals.c.renamed | exists().where(findings.c.goal == goals.c.id)
)


def waiting_conversations(database: Database) -> set[str]:
    """Return the ids of the conversations that are paused for a review."""
    is_open = reviews.c.status.in_(OPEN) & (reviews.c.deadline > time.time())
    with database.transaction() as connection:
        return set(connection.scalars(select(reviews.c.conversation).where(is_open)))


def goal_rows(database: Database) -> list[Json]:
    """Return every goal that was ever found, merged ones too, in order of id."""
    with database.transaction() as connection:
        return [row._asdict() for row in connection.execute(select(goals).order_by(goals.c.id))]


def goal_names(database: Database) -> dict[int, str]:
    """Return the name of each goal that has not been merged away, by id, in order of name."""
    query = select(goals.c.id, goals.c.name).filter_by(merged_into=None).order_by(goals.c.name)
    with database.transaction() as connection:
        return {row.id: row.name for row in connection.execute(query)}


def tallies(database: Database, since: float = 0, agent: str | None = None) -> dict[int, Tally]:
    """For each goal's id, count how its conversations from the time `since` on went."""
    groups, recent = (findings.c.goal, findings.c.status), findings.c.time >= since
    counts = (func.count().filter(c) for c in (recent, recent & SUCCEEDED, recent & FAILED))
    query = select(*groups, *counts).group_by(*groups)
    query = query.where(in_conversations_of(findings.c.conversation, agent))
    found: dict[int, Tally] = defaultdict(Tally)
    with database.transaction() as connection:
        for goal, status, count, succeeded, failed in connection.execute(query):
            if count:
                by_outcome = {True: succeeded, False: failed, None: count - succeeded - failed}
                found[goal].update({(status, known): n for known, n in by_outcome.items()})
    return dict(found)


def count_ongoing(database: Database) -> int:
    """Return how many analysed conversations were, or have since been, too recent to judge."""
    with database.transaction() as connection:
        return connection.scalar(select(func.count()).where(findings.c.status == "ongoing")) or 0


def finding_of(database: Database, conversation: str) -> Json | None:
    """Return what the last analysis found about a conversation, if it has been analysed."""
    with database.transaction() as connection:
        row = connection.execute(select(findings).filter_by(conversation=conversation)).first()
    return {**row.body, "goal": row.goal, "status": row.status} if row else None


def rename_goal(database: Database, id: int, name: str) -> None:
    """Give a goal a name that later analyses will keep. No other goal may have that name."""
    others = select(goals.c.name).where(goals.c.id != id, _IS_SHOWN)
    with database.exclusive() as connection:
        _check_goals(connection, id)
        if name.casefold() in {other.casefold() for other in connection.scalars(others)}:
            raise InputError("Another goal has that name: choose another, or merge the two goals.")
        connection.execute(goals.update().filter_by(id=id).values(name=plain(name), renamed=True))


def merge_goal(database: Database, id: int, into: int) -> None:
    """Move a goal's conversations, and those that later analyses give it, to the goal `into`."""
    if id == into:
        raise InputError("A goal cannot be merged into itself: choose another goal.")
    if NO_REQUEST in (id, into):
        raise InputError("Conversations with no request stay apart: choose another goal.")
    with database.exclusive() as connection:
        _check_goals(connection, id, into)
        absorbed = (goals.c.id == id) | (goals.c.merged_into == id)
        connection.execute(goals.update().where(absorbed).values(merged_into=into))
        connection.execute(findings.update().filter_by(goal=id).values(goal=into))


def held_goals(database: Database) -> dict[str, int]:
    """Return the goal of each conversation that is in a goal which a person renamed or merged into.

    Conversations that fit that goal poorly, or that are still going on, are left out.
    """
    targets = select(goals.c.merged_into).correlate(None)
    chosen = select(goals.c.id).where(goals.c.renamed | goals.c.id.in_(targets))
    query = select(findings.c.conversation, findings.c.goal, findings.c.body).where(
        findings.c.goal.in_(chosen), findings.c.status != "ongoing"
    )
    with database.transaction() as connection:
        rows = connection.execute(query)
        return {id: goal for id, goal, body in rows if not body.get("poor_fit")}


def _check_goals(connection: Connection, *ids: int) -> None:
    if not set(ids) <= set(connection.scalars(select(goals.c.id).filter_by(merged_into=None))):
        raise InputError("That goal does not exist, or has been merged: reload the list.")


def save_analysis(
    database: Database,
    new_goals: Iterable[Json],
    new_findings: Iterable[Json],
    new_documents: Mapping[str, Json],
    patterns: Mapping[str, Pattern] = {},
    occurrences: Iterable[Occurrence] = (),
) -> None:
    """Store all the results of one analysis in one transaction.

    A goal has an `id`, a `name` and a `shape`. A finding has its conversation's `id`, a `goal`,
    a `status` and any other fields. People may have renamed or merged goals, or deleted
    conversations, while the analysis ran: their changes are kept.
    """
    with database.exclusive() as connection:
        stored = connection.execute(select(goals)).all()
        renamed = {row.id: row.name for row in stored if row.renamed}
        merged = {row.id: row.merged_into for row in stored if row.merged_into}
        rows = [
            goal
            | {
                "name": renamed.get(goal["id"], goal["name"]),
                "renamed": goal["id"] in renamed,
                "merged_into": merged.get(goal["id"]),
            }
            for goal in new_goals
        ]
        upsert(connection, goals, rows)
        upsert(connection, documents, [{"name": n, "body": b} for n, b in new_documents.items()])
        outcomes = given_outcomes(connection)
        for part in batches(new_findings, 5000):
            by_id = {finding.pop("id"): finding for finding in part}
            _save_findings(connection, by_id, merged, outcomes)
        replace_issues(connection, patterns, occurrences)
        unname_empty_goals(connection)
        drop_deleted_examples(connection)


def _save_findings(
    connection: Connection,
    by_id: dict[str, Json],
    merged: dict[int, int],
    outcomes: dict[str, bool],
) -> None:
    rows, query = [], select(conversations.c.id, conversations.c.time)
    for id, moment in rows_in(connection, query, conversations.c.id, by_id):
        body = by_id[id]
        goal, status = body.pop("goal"), body.pop("status")
        row = {"goal": merged.get(goal, goal), "status": status, "body": body}
        rows.append({"conversation": id, "time": moment, "success": outcomes.get(id), **row})
    upsert(connection, findings, rows)


def mark_ongoing(connection: Connection, ids: Iterable[str]) -> None:
    """Note that these conversations have gone on since they were analysed."""
    for part in batches(ids):
        outdated = findings.update().where(findings.c.conversation.in_(part))
        connection.execute(outdated.values(status="ongoing"))


def drop_deleted_examples(connection: Connection) -> None:
    """Remove the ids of deleted conversations from the saved analysis. An id can be an email."""
    analysis = connection.scalar(select(documents.c.body).filter_by(name="analysis")) or {}
    listed = {id for goal in analysis.get("goals", ()) for id in goal["example_ids"]}
    column = conversations.c.id
    kept = {id for (id,) in rows_in(connection, select(column), column, listed)}
    if kept != listed:
        for goal in analysis["goals"]:
            goal["example_ids"] = [id for id in goal["example_ids"] if id in kept]
        upsert(connection, documents, [{"name": "analysis", "body": analysis}])


def unname_empty_goals(connection: Connection) -> int:
    """Erase the names of goals that have no conversation left, and return how many there were.

    A generated name is made of users' words, which must go when their conversations are deleted.
    A name that a person gave is kept. Topics are named from goals' names, so those go as well.
    """
    is_empty = ~exists().where(findings.c.goal == goals.c.id)
    stored = connection.execute(select(goals.c.id, goals.c.shape, is_empty)).all()
    topics = {shape.get("topic") for _, shape, empty in stored if empty} - {None}
    for id, shape, _ in stored:
        if shape.get("topic") in topics:
            connection.execute(
                goals.update().filter_by(id=id).values(shape=shape | {"topic": None})
            )
    generated = goals.update().where(is_empty, ~goals.c.renamed, goals.c.name != UNNAMED)
    return connection.execute(generated.values(name=UNNAMED)).rowcount
