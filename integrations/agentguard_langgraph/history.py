"""What reviews left in a conversation, and how the model is told of it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from agentguard import ToolCall
from agentguard.actions import Toolbox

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


def times_refused(
    call: ToolCall, refused: Sequence[ToolCall], tools: Toolbox, prose: Collection[str]
) -> int:
    meaning = tools.meaning(call, prose)
    return sum(tools.meaning(other, prose) == meaning for other in refused)


def as_it_happened(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Say which calls were edited, and answer those whose review was abandoned."""
    told: list[BaseMessage] = []
    edits: dict[str, str] = {}
    unanswered: dict[str | None, str] = {}
    for message in messages:
        if message.type == "tool":
            assert isinstance(message, ToolMessage)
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
            notes, unanswered = notes_of(message), {}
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
