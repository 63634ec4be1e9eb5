"""What an analysis reads from the store besides conversations, and what it leaves there."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import select

from agentguard.analysis.briefs import Brief
from agentguard.analysis.completion.endings import Endings
from agentguard.analysis.goals.catalog import Goal, Goals
from agentguard.analysis.goals.names import names_for, told_apart
from agentguard.analysis.results import Analysis, Finding
from agentguard.store import Store
from agentguard.store.database import batches, rows_in, upsert
from agentguard.store.ingest import UNNAMED, unname_empty_goals
from agentguard.store.schema import conversations, documents, findings, goals, reviews
from agentguard.store.store import DOUBTS


class Recorded(NamedTuple):
    doubts: dict[str, Any]
    """For each conversation, its count of `escalations` and its least `confidence`."""
    waiting: set[str]
    outcomes: dict[str, bool]


def recorded(store: Store) -> Recorded:
    waiting = select(reviews.c.conversation).where(
        reviews.c.delivered.is_(False), reviews.c.deadline > time.time()
    )
    outcomes = store.outcomes()
    with store.database.transaction() as connection:
        return Recorded(
            {row.conversation: row for row in connection.execute(DOUBTS)},
            set(connection.scalars(waiting)),
            outcomes,
        )


def load_goals(store: Store) -> Goals:
    with store.database.transaction() as connection:
        return Goals(
            list(map(Goal.from_row, connection.execute(select(goals).order_by(goals.c.id))))
        )


def name_again(known: Goals, found: Sequence[Finding], briefs: Sequence[Brief]) -> None:
    """A goal that lost its name with its last conversation may have new ones."""
    requests: dict[int, list[str]] = {}
    for finding, brief in sorted(zip(found, briefs, strict=True), key=lambda pair: -pair[0].fit):
        requests.setdefault(finding.goal, []).append(brief.request)
    if unnamed := [g for g in known.known if g.name == UNNAMED and g.id in requests]:
        names = dict(zip(requests, told_apart(names_for(list(requests.values()))), strict=True))
        for goal in unnamed:
            goal.name = names[goal.id]


def save(
    store: Store, analysis: Analysis, known: Goals, endings: Endings | None, fitted_on: int
) -> None:
    # Examples and goals go by id alone, so that deleting a conversation leaves none of its words.
    worded = dict.fromkeys(("conversations", "alerts", "comparison"), True)
    summary = analysis.model_dump(
        mode="json", exclude={**worded, "goals": {"__all__": {"examples", "name"}}}
    )
    bodies = {
        "analysis": summary | {"fitted_on": fitted_on},
        "endings": endings and endings.to_json(),
    }
    with store.database.exclusive() as connection:
        # Somebody may have renamed or merged a goal while the analysis ran.
        edited = {row.id: row for row in connection.execute(select(goals))}
        merged = {id: row.merged_into for id, row in edited.items() if row.merged_into}
        rows = [
            {
                "id": goal.id,
                "name": edited[goal.id].name
                if (kept := goal.id in edited and edited[goal.id].renamed)
                else goal.name,
                "renamed": kept,
                "merged_into": merged.get(goal.id),
                "shape": goal.shape,
            }
            for goal in known.known
        ]
        upsert(connection, goals, rows)
        upsert(
            connection,
            documents,
            [{"name": name, "body": body} for name, body in bodies.items() if body],
        )
        for part in batches(analysis.conversations, 5000):
            query = select(conversations.c.id, conversations.c.time)
            times = dict(
                map(tuple, rows_in(connection, query, conversations.c.id, (f.id for f in part)))
            )
            rows = [
                {
                    "conversation": finding.id,
                    "time": times[finding.id],
                    "goal": merged.get(finding.goal, finding.goal),
                    "status": finding.status,
                    "body": finding.model_dump(exclude={"id", "goal", "status"}),
                }
                for finding in part
                if finding.id in times
            ]
            upsert(connection, findings, rows)
        unname_empty_goals(connection)
