"""A review as a LangGraph interrupt, in the shapes of LangChain's own approval middleware."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from agentguard import Decision, InputError, StoreError
from agentguard.integration import REPLY, Verdict, Veto, as_calls
from agentguard.messages import Json, Toolbox

if TYPE_CHECKING:
    from collections.abc import Callable

    from agentguard.reviews import ReviewClient

FROM_QUEUE = {"verdict": "queued"}
"""The answer with which `resume` wakes a thread whose verdict is waiting in the queue."""

_REPLY_SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
_CHECKPOINTER = "__pregel_checkpointer"


def ask(
    decision: Decision,
    veto: Veto,
    client: ReviewClient | None,
    submit: Callable[[], Verdict | None] | None,
    runs_once: bool,
) -> Verdict:
    """Pause the graph until there is a verdict, from the application or from the queue.

    LangGraph runs this again from the top on every resume.

    Args:
        decision: The held decision.
        veto: The step, with the tools and the rules that an edit is checked against.
        client: The queue that may hold a verdict which came first.
        submit: Puts the decision in that queue. It returns a verdict if it cannot.
        runs_once: Whether the caller makes sure that an approved call starts only once.
    """
    if get_config().get("configurable", {}).get(_CHECKPOINTER) is None:
        raise InputError(
            f"This step needs a person ({decision.reason}) but the graph cannot pause: "
            "give it a checkpointer, such as checkpointer=InMemorySaver(), and a thread_id."
        )
    question = _question(decision, veto.prompt.tools) | {
        "queue": client.queue_id if client and submit else None
    }
    while True:
        try:
            answer = interrupt(question)
        except GraphInterrupt:
            # Queue the decision only when pausing. On a resume, a store outage would make `submit`
            # return a rejection in place of the real verdict.
            if submit and "error" not in question and (unqueued := submit()):
                return unqueued
            raise
        try:
            if answer == FROM_QUEUE and client and not client.is_waiting(decision.id):
                return _first_verdict(client, decision, None, runs_once, veto)
            own = _verdict(answer, decision, veto)
        except _MalformedError as error:
            # Ask again and show the error. LangGraph replays stored answers, so raising here would
            # fail on every later resume.
            question = {**question, "error": str(error)}
        else:
            return _first_verdict(client, decision, own, runs_once, veto) if client else own


class _MalformedError(Exception):
    """The application's answer cannot be used."""


def _first_verdict(
    client: ReviewClient, decision: Decision, own: Verdict | None, runs_once: bool, veto: Veto
) -> Verdict:
    client.claim(decision.id, "verdict")  # So that of two invocations only one writes a checkpoint.
    try:
        if verdict := client.collect(decision, own, runs_once=runs_once, veto=veto):
            return verdict
        raise StoreError("The review changed while its verdict was collected: resume again.")
    except StoreError:
        client.release(decision.id, "verdict")
        raise


def _question(decision: Decision, tools: Toolbox) -> Json:
    calls, doubts = as_calls(decision.action), decision.argument_confidence
    is_text = not decision.action.tool_calls
    others = [f"- {candidate.action}" for candidate in decision.candidates[1:4]]
    description = "\n".join([decision.reason, *(["", "Also proposed:", *others] if others else [])])
    requests, configs = [], []
    for index in [0] if is_text else decision.calls_to_review:
        call = calls[index]
        requests.append(
            {
                "name": call.name,
                "args": call.arguments,
                "description": description
                + (f"\n\nWritten: {call.unparsed}" if call.unparsed else ""),
                "argument_confidence": doubts[index] if index < len(doubts) else {},
            }
        )
        configs.append(
            {
                "action_name": call.name,
                "allowed_decisions": ["approve", "edit", "reject", "respond"][
                    call.unparsed is not None :
                ],
                "args_schema": dict(_REPLY_SCHEMA if is_text else tools.schemas.get(call.name, {})),
            }
        )
    return {
        "action_requests": requests,
        "review_configs": configs,
        "reason": decision.reason,
        "confidence": decision.confidence,
        "candidates": [candidate.model_dump(mode="json") for candidate in decision.candidates],
        "signals": [signal.model_dump(mode="json") for signal in decision.signals],
        "decision_id": decision.id,
    }


def _verdict(answer: Any, decision: Decision, veto: Veto) -> Verdict:
    """Read the application's answer, which has LangChain's shape."""
    listed = answer.get("decisions") if isinstance(answer, Mapping) else None
    if not isinstance(listed, list | tuple) or not all(isinstance(d, Mapping) for d in listed):
        raise _MalformedError('Resume with {"decisions": [{"type": "approve"}, ...]}.')
    is_whole = any(d.get("type") == "pick" for d in listed) or not decision.action.tool_calls
    try:
        if is_whole and len(listed) != 1:
            raise InputError('Send exactly one decision for a "pick", or for a text.')
        entries = list(map(_entry, listed))
        verdict = _whole(entries[0], listed[0]) if is_whole else Verdict.parse(calls=entries)
        verdict.check(decision, veto.prompt.tools)
        veto.check(decision, verdict)
    except InputError as error:
        raise _MalformedError(error) from None
    return verdict


def _entry(given: Mapping[str, Any]) -> Json:
    entry = {"type": given.get("type"), "message": given.get("message")}
    if entry["type"] != "edit":
        return entry
    edit = given.get("edited_action")
    if not isinstance(edit, Mapping) or not isinstance(edit.get("args"), Mapping):
        raise InputError('"edit" needs "edited_action": {"name": ..., "args": {...}}.')
    return entry | {"name": edit.get("name"), "arguments": edit["args"]}


def _whole(entry: Json, given: Mapping[str, Any]) -> Verdict:
    if entry["type"] == "edit" and (entry["name"], [*entry["arguments"]]) != (REPLY, ["text"]):
        raise InputError(f'The edit is not valid: a text is a call to "{REPLY}" with only "text".')
    message = entry["arguments"]["text"] if entry["type"] == "edit" else entry["message"]
    return Verdict.parse(entry["type"], index=given.get("index"), message=message)
