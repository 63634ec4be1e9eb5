"""The one state machine that every review follows, whichever integration it comes from.

    pending --decide--> decided --deliver--> delivered
       |                   |
       +-------------------+--> expired (its deadline passed), or voided (it became pointless)

Each move is one conditional update in the store, so that of two callers exactly one makes it. An
action can run only through `deliver`, and so at most once. An "audit" is an item that never waited.
"""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from typing import Any

from agentguard.messages import Json, PastCall
from agentguard.reviews.answers import short_answer
from agentguard.reviews.items import CallResult, ending_columns
from agentguard.reviews.verdicts import ResolvedCall, Verdict, resolve
from agentguard.risk import Decision
from agentguard.store.reviews import OPEN, ReviewTable
from agentguard.traces import Masker

NO_VERDICT = "Nobody reviewed it in time."
NOT_COLLECTED = "The request that was waiting for the verdict had gone."
MOVED_ON = "The conversation moved on before the action could run."
NO_RESULT_YET = "The agent was given the call, and no result has been seen."
REPLIED_INSTEAD = "A reviewer chose a reply instead."

_NOT_RUN = re.compile(r"^Not run\b", re.MULTILINE)
"""Matches the text that the guard writes in place of the result of a call that did not run."""
_WORDS = {"message", "arguments", "replacement"}


def decide(table: ReviewTable, decision: Decision, verdict: Verdict, reviewer: str) -> bool:
    """Record a verdict. Return False if another verdict or the deadline came first."""
    row, resolution = table.get(decision.id), resolve(decision, verdict)
    if row is None or row.status != "pending" or row.deadline < time.time():
        return False
    accepted = not (resolution.turned_down or resolution.candidate or verdict.replacement)
    changes = {
        "status": "decided",
        "waiting": row.waiting | {"verdict": verdict.model_dump(mode="json")},
        # Leave out the reviewer's text and edits. `deliver` adds them in the agent's process, which
        # knows what to mask.
        "verdict": verdict.model_dump(
            mode="json", exclude={**dict.fromkeys(_WORDS, True), "calls": {"__all__": _WORDS}}
        ),
        "turned_down": resolution.turned_down,
        "answer": short_answer(decision, verdict, resolution.turned_down),
        "correct": accepted,
        "reviewer": reviewer,
        "decided": time.time(),
        "wake_at": row.wake_at and time.time(),
    }
    return table.update([decision.id], changes, statuses=["pending"]) > 0


def deliver(table: ReviewTable, row: Any, masker: Masker) -> bool:
    """Hand a decided item's verdict to the agent. Return False if another caller was first."""
    verdict = Verdict.model_validate(row.waiting["verdict"])
    decision = Decision.model_validate(row.waiting["decision"])
    resolution = resolve(decision, verdict)
    dropped = [
        ResolvedCall(call, False, why=REPLIED_INSTEAD) for call in decision.action.tool_calls
    ]
    results = [
        CallResult(
            call=masker.call(resolved.call),
            outcome="unknown" if resolved.runs else "did not run",
            why=NO_RESULT_YET if resolved.runs else resolved.why,
        )
        for resolved in resolution.calls or resolution.withheld or dropped
    ]
    changes = {
        "status": "delivered",
        "waiting": None,
        "verdict": masker.value(verdict.model_dump(mode="json")),
        **ending_columns(results),
    }
    return table.update([row.id], changes, statuses=["decided"], holder=row.holder) > 0


def expire(table: ReviewTable) -> None:
    """Close every item whose deadline has passed."""
    overdue = table.overdue(time.time())
    for status, why in (("pending", NO_VERDICT), ("decided", NOT_COLLECTED)):
        ids = [row.id for row in overdue if row.status == status]
        table.update(ids, _closed("expired", why), statuses=[status])


def void(table: ReviewTable, ids: Sequence[str], why: str = MOVED_ON) -> None:
    """Close these items, unless they have been delivered."""
    # Cancel the wake-up too, since a voided item's run must not be resumed.
    table.update(ids, _closed("voided", why) | {"wake_at": None, "resume": None}, statuses=OPEN)


def confirm(table: ReviewTable, row: Any, history: Sequence[PastCall]) -> None:
    """Mark as run each of the item's calls that has a result in the agent's history."""
    results = before = list(map(CallResult.model_validate, row.results or ()))
    for past in history:
        if past.result is not None and not _NOT_RUN.search(past.result):
            why = None if past.succeeded else "The tool returned an error."
            ran = {"outcome": "ran", "why": why}
            results = [r.model_copy(update=ran) if _is_about(r, past) else r for r in results]
    if results != before:
        table.update([row.id], ending_columns(results))


def _is_about(result: CallResult, past: PastCall) -> bool:
    # An edited call's id can gain a suffix on its way to the agent.
    same_id = (past.call.id or "").startswith(result.call.id or "")
    same_call = (past.call.name, past.call.arguments) == (result.call.name, result.call.arguments)
    return result.outcome == "unknown" and same_id and same_call


def _closed(status: str, why: str) -> Json:
    return {"status": status, "waiting": None, "outcome": "did not run", "why": why}
