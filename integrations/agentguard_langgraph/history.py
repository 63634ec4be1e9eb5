"""What reviews left in a conversation, and how the model is told of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from agentguard import ToolCall
from agentguard.integration import HeldCall
from agentguard_langgraph.pending import Pending

KEY = "agentguard"
"""Our entry in a message's response_metadata."""


def notes_of(message: BaseMessage) -> dict[str, Any]:
    """Return what the guard has noted in a message's metadata."""
    notes: dict[str, Any] = message.response_metadata.get(KEY) or {}
    return notes


def with_notes(message: AIMessage, notes: dict[str, Any]) -> AIMessage:
    """Return a copy of the message with these notes in its metadata."""
    metadata = {**message.response_metadata, KEY: notes}
    return message.model_copy(update={"response_metadata": metadata})


def held_calls(messages: Sequence[BaseMessage]) -> list[HeldCall]:
    """Return the calls that were turned down or withheld since the user last spoke."""
    held = [HeldCall(call, turned_down=True) for call in calls_noted(messages, "refused")]
    for notes in _notes_of_turn(messages):
        if "pending" in notes:  # The message was withheld and never reviewed.
            decision = Pending.load(notes["pending"]).decision
            held += [HeldCall(decision.action.tool_calls[i]) for i in decision.calls_to_review]
        else:  # The note is still "held" only if the thread was invoked again, not resumed.
            held += [HeldCall(ToolCall.model_validate(call)) for call in notes.get("held", ())]
    return held


def calls_noted(messages: Sequence[BaseMessage], kind: str) -> list[ToolCall]:
    """Return the calls that reviews noted as "refused" or "blocked" since the user last spoke."""
    noted = (call for notes in _notes_of_turn(messages) for call in notes.get(kind, ()))
    return list(map(ToolCall.model_validate, noted))


def _notes_of_turn(messages: Sequence[BaseMessage]) -> Iterator[dict[str, Any]]:
    for message in reversed(messages):
        if isinstance(message, HumanMessage) and not notes_of(message):
            return
        yield notes_of(message)


def result_text(message: ToolMessage) -> str:
    """Return a tool's result as text that reads as an error if its status says that it is one."""
    return f"Error: {message.text}" if message.status == "error" else str(message.text)


def for_checks(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return the history for rules and the judge, with "Error: " before each failed tool result.

    OpenAI's format has no status field, so the text must show the failure.
    """
    return [
        message.model_copy(update={"content": result_text(message)})
        if isinstance(message, ToolMessage) and message.status == "error"
        else message
        for message in messages
    ]


def with_retry_notes(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return the history with each retry's notes inserted before the answer that they led to.

    Claude's thinking is signed over the history that it saw, which included the notes.
    """
    return [
        told
        for message in messages
        for told in (*map(HumanMessage, notes_of(message).get("retry_notes", ())), message)
    ]


def as_it_happened(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return the history for the model: with notes and edits, and every call answered."""
    told: list[BaseMessage] = []
    notes: dict[str, Any] = {}
    edits: dict[str, str] = {}
    answered: set[str] = set()
    unanswered: dict[str | None, str] = {}
    for message in messages:
        if message.type == "tool":
            assert isinstance(message, ToolMessage)
            if message.tool_call_id in answered:
                # Skip a second result, as when two reviewers reject a call. Providers accept only
                # one.
                continue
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
            if note := notes.get("note"):
                message = message.model_copy(update={"content": f"{message.text} {note}"})
            if notes.get("escalate") and "verdicts" not in notes and isinstance(message, AIMessage):
                unanswered = {call["id"]: call["name"] for call in message.tool_calls}
        told.append(message)
    return told


def _with_notice(message: ToolMessage, notice: str) -> ToolMessage:
    content = message.content
    blocks = [{"type": "text", "text": notice}, *content]
    noted = f"{notice}\n\n{content}" if isinstance(content, str) else blocks
    return message.model_copy(update={"content": noted})
