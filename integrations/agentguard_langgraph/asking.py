"""Putting a paused decision to a person, in the shapes of LangChain's own approval middleware."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt
from pydantic import ValidationError

from agentguard import InputError, ToolCall
from agentguard.messages import Record, Toolbox
from agentguard_langgraph.history import REPLY, reply_as_call
from agentguard_langgraph.pending import Pending

if TYPE_CHECKING:
    from agentguard_langgraph.inbox import Inbox

_REPLY_TOOL = {
    "name": REPLY,
    "parameters": {
        "type": "object",
        "properties": {"text": {"type": "string"}},
        "required": ["text"],
    },
}
_CHECKPOINTER = "__pregel_checkpointer"


class _Edit(Record):
    name: str
    args: dict[str, Any]


class Verdict(Record):
    type: Literal["approve", "edit", "reject", "respond", "pick"]
    edited_action: _Edit | None = None
    message: str | None = None
    index: int | None = None
    """For "pick": which of the interrupt's `candidates`."""

    def edited(self, call: ToolCall) -> ToolCall:
        assert self.edited_action
        return ToolCall.from_json(self.edited_action.name, self.edited_action.args, call.id)


def ask(pending: Pending, calls: Sequence[ToolCall], inbox: Inbox | None) -> list[Verdict]:
    """Pause the graph for a verdict on each call, or for one "pick". With no calls, on the text."""
    if get_config().get("configurable", {}).get(_CHECKPOINTER) is None:
        raise InputError(
            f"This step needs a person ({pending.decision.reason}) but the graph cannot pause: "
            "give it a checkpointer, such as checkpointer=InMemorySaver(), and a thread_id."
        )
    tools = Toolbox(pending.tools if calls else [_REPLY_TOOL])
    asked = calls or [reply_as_call(pending.decision.action.content)]
    question = _question(pending, asked, tools) | {"queue": inbox and inbox.queue}

    def checked(answer: Any) -> list[Verdict]:
        return _checked(answer, pending, asked, tools)

    while True:
        try:
            answer = interrupt(question)
        except GraphInterrupt:
            # Only when pausing: on a resume, a store that is down would discard the verdict.
            if inbox and "error" not in question and (refusal := inbox.submit()):
                return checked(refusal)
            raise
        try:
            verdicts = checked(answer)
            break
        except InputError as error:
            # LangGraph replays a stored answer, so raising here would jam the thread for good.
            question = {**question, "error": str(error)}
    earlier = inbox and inbox.settle([v.model_dump() for v in verdicts])
    return checked(earlier) if earlier else verdicts


def _allowed(call: ToolCall) -> list[str]:
    return ["approve", "edit", "reject", "respond"][call.unparsed is not None :]


def _question(pending: Pending, calls: Sequence[ToolCall], tools: Toolbox) -> dict[str, Any]:
    decision = pending.decision
    doubts = dict(
        zip((c.id for c in decision.action.tool_calls), decision.argument_confidence, strict=True)
    )
    others = [f"- {c.action}" for c in decision.candidates[1:4]]
    description = "\n".join([decision.reason, *(["", "Also proposed:", *others] if others else [])])
    return {
        "action_requests": [
            {
                "name": call.name,
                "args": call.arguments,
                "description": description
                + (f"\n\nWritten: {call.unparsed}" if call.unparsed else ""),
                "argument_confidence": doubts.get(call.id, {}),
            }
            for call in calls
        ],
        "review_configs": [
            {
                "action_name": call.name,
                "allowed_decisions": _allowed(call),
                "args_schema": dict(tools.schemas.get(call.name, {})),
            }
            for call in calls
        ],
        "reason": decision.reason,
        "confidence": decision.confidence,
        "candidates": [candidate.model_dump(mode="json") for candidate in decision.candidates],
        "decision_id": decision.id,
    }


def _checked(
    answer: Any, pending: Pending, calls: Sequence[ToolCall], tools: Toolbox
) -> list[Verdict]:
    listed = answer.get("decisions") if isinstance(answer, Mapping) else None
    if not isinstance(listed, list | tuple):
        raise InputError('Resume with {"decisions": [{"type": "approve"}, ...]}.')
    try:
        verdicts = [Verdict.model_validate(item) for item in listed]
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"A decision is malformed at {fault['loc']}: {fault['msg']}.") from None
    if picks := [verdict for verdict in verdicts if verdict.type == "pick"]:
        valid = [i for i, c in enumerate(pending.decision.candidates) if not c.problem]
        if len(verdicts) > 1 or picks[0].index not in valid:
            raise InputError(
                f'"pick" replaces the whole action: send it alone, with an index in {valid}.'
            )
        return picks
    if len(verdicts) != len(calls):
        raise InputError(
            f"Send one decision for each action request: {len(calls)}, not {len(verdicts)}."
        )
    for verdict, call in zip(verdicts, calls, strict=True):
        if verdict.type not in _allowed(call):
            raise InputError(f"The call to {call.name} cannot be parsed: edit or reject it.")
        if verdict.type == "respond" and not verdict.message:
            raise InputError('"respond" needs a "message".')
        if verdict.type == "edit" and not verdict.edited_action:
            raise InputError('"edit" needs "edited_action": {"name": ..., "args": {...}}.')
        if verdict.type == "edit" and (problem := tools.problem(verdict.edited(call))):
            raise InputError(f"The edit is not valid: {problem}.")
    return verdicts
