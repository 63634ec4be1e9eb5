"""The list of conversations, and one of them with everything that is known about it."""

from __future__ import annotations

from typing import Any

from sqlalchemy import select

from agentguard.messages import Json
from agentguard.reviews import ReviewQueue
from agentguard.store import Store
from agentguard.store.database import rows_in
from agentguard.store.ingest import WHOLE, conversation_of
from agentguard.store.schema import conversations, decisions, findings
from agentguard.store.store import DOUBTS
from agentguard.traces.conversation import as_id, plain
from agentguard.web.overview import goal_names
from agentguard.web.requests import HttpError

PAGE = 50


def search(
    store: Store, words: str, goal: int | None, status: str, escalated: bool, page: int
) -> Json:
    """Newest first."""
    id, query = conversations.c.id, select(conversations)
    if words := plain(words.strip()):
        opening = conversations.c.opening
        like = (
            opening.contains if store.database.path else opening.icontains
        )  # SQLite ignores case.
        query = query.where(like(words, autoescape=True) | id.startswith(words, autoescape=True))
    filters = {"goal": goal, "status": plain(status)}
    if wanted := {name: value for name, value in filters.items() if value}:
        query = query.where(id.in_(select(findings.c.conversation).filter_by(**wanted)))
    if escalated:
        query = query.where(
            id.in_(select(decisions.c.conversation).where(decisions.c.escalate.is_(True)))
        )
    query = (
        query.order_by(conversations.c.time.desc(), id.desc()).offset(page * PAGE).limit(PAGE + 1)
    )
    with store.database.transaction() as connection:
        rows, names = connection.execute(query).all(), goal_names(connection)
        found: list[dict[str, Any]] = [
            {
                r.conversation: r
                for r in rows_in(connection, part, table.c.conversation, (row.id for row in rows))
            }
            for part, table in ((select(findings), findings), (DOUBTS, decisions))
        ]
    return {
        "goals": names,
        "has_more": len(rows) > PAGE,
        "conversations": [
            {
                **{
                    name: getattr(row, name)
                    for name in ("id", "time", "opening", "size", "version")
                },
                **{name: getattr(found[0].get(row.id), name, None) for name in ("goal", "status")},
                **{
                    name: getattr(found[1].get(row.id), name, None)
                    for name in ("escalations", "confidence")
                },
            }
            for row in rows[:PAGE]
        ],
    }


def detail(store: Store, id: str) -> Json:
    id = store.resolve([id]).get(id) or as_id(id)
    with store.database.transaction() as connection:
        row = connection.execute(WHOLE.where(conversations.c.id == id)).first()
        finding = connection.execute(select(findings).filter_by(conversation=id)).first()
        names = goal_names(connection)
    if row is None:
        raise HttpError(404, f"There is no conversation {id!r:.80}.")
    places = (row.steps or {}).get("places", {})
    reviews = {item.id: item for item in ReviewQueue(store).of_conversation(id)}
    kept = {"status", "verdict", "correct", "reviewer", "decided"}
    return {
        "conversation": conversation_of(row).to_json(),
        "finding": finding
        and {
            **finding.body,
            "goal": finding.goal,
            "name": names.get(finding.goal),
            "status": finding.status,
        },
        "steps": [
            {
                "place": places.get(decision.id, len(row.messages) - 1),
                "decision": decision,
                "review": reviews[decision.id].model_dump(include=kept)
                if decision.id in reviews
                else None,
            }
            for decision in store.decisions(id)
        ],
    }
