"""What reviews left in a conversation, and how the model is told of it."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from agentguard import Decision, ToolCall
from agentguard.messages import Toolbox

REPLY = "reply"
KEY = "agentguard"
"""Our entry in a message's response_metadata."""


def notes_of(message: BaseMessage) -> dict[str, Any]:
    notes: dict[str, Any] = message.response_metadata.get(KEY) or {}
    return notes


def with_notes(message: AIMessage, notes: dict[str, Any]) -> AIMessage:
    metadata = {**message.response_metadata, KEY: notes}
    return message.model_copy(update={"response_metadata": metadata})


def refusals(messages: Sequence[BaseMessage]) -> list[ToolCall]:
    """The calls that were turned down since the user last spoke."""
    calls: list[ToolCall] = []
    for message in reversed(messages):
        if isinstance(message, HumanMessage) and not notes_of(message):
            break
        calls += map(ToolCall.model_validate, notes_of(message).get("refused", ()))
    return calls


def insist_on_refusals(
    decision: Decision,
    refused: Sequence[ToolCall],
    tools: Toolbox,
    prose: Mapping[str, Collection[str]],
) -> list[int]:
    """Escalate a return to what was turned down. Gives how often each very call has been.

    Any new call to such a tool goes to the person, since a small change can leave its effect.
    """
    calls = decision.action.tool_calls or [reply_as_call(decision.action.text)]

    def meaning(call: ToolCall) -> Hashable:
        return tools.meaning(call, prose.get(call.name, ()))

    repeats = [sum(meaning(call) == meaning(other) for other in refused) for call in calls]
    again = {
        i
        for i, c in enumerate(decision.action.tool_calls)
        if any(c.name == r.name for r in refused)
    }
    if again or any(repeats):
        decision.calls_to_review = sorted(again.union(decision.calls_to_review))
        decision.escalate = decision.pinned = True
        decision.reason = "A reviewer has just turned down an action like this one."
    return repeats[: len(decision.action.tool_calls)]


def reply_as_call(text: str) -> ToolCall:
    """Approval screens show only calls, so text is reviewed as one."""
    return ToolCall(name=REPLY, arguments={"text": text})


def as_it_happened(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Say which calls were edited, and answer those whose review was abandoned."""
    told: list[BaseMessage] = []
    notes: dict[str, Any] = {}
    edits: dict[str, str] = {}
    answered: set[str] = set()
    unanswered: dict[str | None, str] = {}
    for message in messages:
        if message.type == "tool":
            assert isinstance(message, ToolMessage)
            if message.tool_call_id in answered:
                continue  # Two reviewers both turned it down, and providers take one result.
            if notes:
                answered.add(message.tool_call_id)
            unanswered.pop(message.tool_call_id, None)
            if message.tool_call_id in edits:
                message = _with_notice(message, edits[message.tool_call_id])
        else:
            told += [
                ToolMessage(
                    "Not run: nobody approved it.", tool_call_id=id, name=name, status="error"
                )
                for id, name in unanswered.items()
            ]
            notes, unanswered, answered = notes_of(message), {}, set()
            edits = notes.get("edits", {})
            if notes.get("escalate") and "verdicts" not in notes and isinstance(message, AIMessage):
                unanswered = {call["id"]: call["name"] for call in message.tool_calls}
        told.append(message)
    return told


def _with_notice(message: ToolMessage, notice: str) -> ToolMessage:
    content = message.content
    blocks = [{"type": "text", "text": notice}, *content]
    noted = f"{notice}\n\n{content}" if isinstance(content, str) else blocks
    return message.model_copy(update={"content": noted})
