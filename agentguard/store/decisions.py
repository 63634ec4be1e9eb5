"""Storing a guard's own steps: their messages, their decisions and the running totals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from math import inf

from sqlalchemy import select

from agentguard.messages import Json
from agentguard.risk import Decision
from agentguard.store import schema
from agentguard.store.appending import append_steps
from agentguard.store.daily_totals import add_to_days
from agentguard.store.database import Database, rows_in, upsert
from agentguard.store.deletion import deletion_times
from agentguard.store.ingest import IngestBatch
from agentguard.store.profiles import add_profiles
from agentguard.store.reviews import ReviewTable
from agentguard.store.search import index_later
from agentguard.traces import Step
from agentguard.traces.conversation import as_id

Steps = list[tuple[Step, Decision]]


def add_steps(
    database: Database,
    steps: Steps,
    began: Mapping[str, float],
    update_reviews: Callable[[ReviewTable, Steps], None],
) -> None:
    """Store masked steps, and call `update_reviews` for the new ones in the same transaction.

    `began` has the time at which each step began, on the monotonic clock, by the step's id. A step
    that began before its conversation was deleted is left out.
    """
    table, names = schema.decisions, {s.id: as_id(s.session or s.trace) for s, _ in steps}
    # A step with no id can join any conversation, so it needs the lock on the whole store.
    are_named = all(step.session for step, _ in steps)
    with database.exclusive(names.values() if are_named else None) as connection:
        # A commit can succeed though its answer is lost, and the batch then comes again.
        skipped = {row.id for row in rows_in(connection, select(table.c.id), table.c.id, names)}
        deleted = deletion_times(connection, set(names.values()))
        skipped |= {id for id, name in names.items() if began[id] < deleted.get(name, -inf)}
        steps = [(step, decision) for step, decision in steps if step.id not in skipped]
        others = append_steps(connection, (step for step, _ in steps))
        homes = names | (IngestBatch(connection).add(list(others)).homes if others else {})
        for _, decision in steps:
            decision.conversation_id = homes[decision.id]
        upsert(connection, table, [_row(*pair) for pair in steps], keep=True)
        index_later(connection, (home for id, home in homes.items() if id not in skipped))
        profiles = add_profiles(connection, (decision for _, decision in steps))
        update_reviews(ReviewTable(connection), steps)
        # Every writer changes the totals, so their rows are locked last and for the shortest time.
        add_to_days(connection, [(step.end or 0, decision) for step, decision in steps], profiles)
        upsert(connection, schema.hours, _totals(steps), add=True)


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
    return [{"hour": hour, **counts} for hour, counts in sorted(hours.items())]
