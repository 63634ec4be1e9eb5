"""Storing a guard's own steps: their messages, their decisions and the hourly totals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from sqlalchemy import select

from agentguard.messages import Json
from agentguard.risk import Decision
from agentguard.store import schema
from agentguard.store.database import Database, rows_in, upsert
from agentguard.store.ingest import IngestBatch
from agentguard.store.reviews import ReviewTable
from agentguard.traces import Step

Steps = list[tuple[Step, Decision]]


def add_steps(
    database: Database, steps: Steps, update_reviews: Callable[[ReviewTable, Steps], None]
) -> None:
    """Store masked steps, and call `update_reviews` for the new ones in the same transaction."""
    table = schema.decisions
    with database.exclusive() as connection:
        # A commit can succeed though its answer is lost, and the batch then comes again.
        ids = [decision.id for _, decision in steps]
        known = {row.id for row in rows_in(connection, select(table.c.id), table.c.id, ids)}
        steps = [(step, decision) for step, decision in steps if decision.id not in known]
        homes = IngestBatch(connection).add([step for step, _ in steps]).homes
        for _, decision in steps:
            decision.conversation_id = homes[decision.id]
        upsert(connection, table, [_row(*pair) for pair in steps], keep=True)
        upsert(connection, schema.hours, _totals(steps), add=True)
        update_reviews(ReviewTable(connection), steps)


def _row(step: Step, decision: Decision) -> Json:
    return {
        "id": decision.id,
        "agent": decision.agent,
        "conversation": decision.conversation_id,
        "time": step.end,
        "guarded": decision.guarded,
        "escalate": decision.escalate,
        "confidence": decision.confidence,
        "body": decision.model_dump(mode="json", exclude_computed_fields=True),
    }


def _totals(steps: Steps) -> list[Json]:
    hours: dict[int, Counter[str]] = {}
    for step, decision in steps:
        measured = decision.guarded and decision.confidence is not None
        counts: Json = {
            "decisions": 1,
            "guarded": int(decision.guarded),
            "escalations": int(decision.escalate),
            "measured": int(measured),
            "confidence": decision.confidence if measured else 0.0,
            **decision.usage.model_dump(include={"samples", "tokens", "seconds"}),
        }
        hours.setdefault(int((step.end or 0) // 3600), Counter()).update(counts)
    return [{"hour": hour, **counts} for hour, counts in hours.items()]
