"""Updating the queue from recorded steps: adding audits, confirming calls, voiding stale items."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from agentguard.messages import Json, Message, past_calls, text_of
from agentguard.messages.history import is_from_user
from agentguard.reviews import states
from agentguard.reviews.items import CallResult, ending_columns, new_row
from agentguard.risk import Decision
from agentguard.store.decisions import Steps
from agentguard.store.reviews import OPEN, ReviewTable
from agentguard.traces import Step
from agentguard.traces.conversation import digest

_RECENT_TURNS = 20


def update_reviews(table: ReviewTable, steps: Steps) -> None:
    """Bring the queue up to date with a batch of masked steps that has just been stored."""
    table.add([_audit(step, decision) for step, decision in steps if decision.sampled], keep=True)
    if joined := [d.id for step, d in steps if step.trace not in ("", d.conversation_id)]:
        table.follow_steps(joined)
    latest = {str(decision.conversation_id): step for step, decision in steps}
    for row in table.unfinished(latest):
        step = latest[row.conversation]
        if row.created >= (step.end or 0):
            continue
        if row.status not in OPEN:
            states.confirm(table, row, past_calls(step.inputs))
        elif row.created < (step.start or 0) and superseded(row, step.inputs):
            states.void(table, [row.id])


def user_keys(messages: Sequence[Message]) -> list[str]:
    """Return a digest of each of the user's messages."""
    return [digest(text_of(message)) for message in messages if is_from_user(message)]


def superseded(row: Any, messages: Sequence[Message]) -> bool:
    """Return whether these messages show that the user has spoken since the item was raised."""
    said = user_keys(messages)
    # A trimmed history may have no more user messages than before, so also check whether a newer
    # user message follows the one that the item was raised after.
    is_passed = row.history in said[-_RECENT_TURNS:-1] and row.history != said[-1]
    return row.status in OPEN and (row.user_turns < len(said) or is_passed)


def _audit(step: Step, decision: Decision) -> Json:
    calls = (decision.observed or decision.action).tool_calls
    results = [CallResult(call=call, outcome="unknown", why=states.NO_RESULT_YET) for call in calls]
    for index in () if decision.observed else decision.blocked_calls:
        results[index] = CallResult(call=calls[index], outcome="did not run", why=decision.reason)
    row = new_row(decision, step.inputs, step.tools or (), step.end or 0)
    return row | ending_columns(results) | {"status": "audit"}
