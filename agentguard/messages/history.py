"""The tool calls that a conversation already holds, each paired with its result."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from agentguard.messages.action import Action, ToolCall
from agentguard.messages.content import Message, text_of

GUARD_NOTE = "[agentguard]"
"""The start of a message in which the guard speaks to the model."""

_OPENING = 200
_CACHED_LENGTH = 2000
_cached_call = lru_cache(maxsize=8192)(ToolCall.from_json)
_FAILED = re.compile(
    r"""\W{0,4}(\w*error|invalid|exception|traceback|fail(ed|ure)|nothing\ happens|not\ run)\b
        (?!["']?:\s*(null|none|false|0\b|""|\[]|{}))
      | [^{\[]{0,60}\b(not\ possible|not\ found|no\ such)\b
      | \s*{[^{\[]*?["']((success|ok)["']:\s*false|is_?error["']:\s*true)""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(slots=True)
class PastCall:
    """A tool call from the history. `result` is None if no tool message answers the call."""

    call: ToolCall
    result: str | None = None
    message: int = 0
    """The position of the assistant message that made the call."""

    @property
    def succeeded(self) -> bool:
        """Whether the call has a result that does not read as an error."""
        return self.result is not None and not reads_as_failure(self.result)


def reads_as_failure(result: str) -> bool:
    """Return whether a tool's result begins like an error, as in "Error: no such order"."""
    return bool(_FAILED.match(result[:_OPENING]))


def calls_in(message: Message) -> list[ToolCall]:
    """Return the tool calls of one assistant message. A custom tool's text becomes `input`."""
    return Action.from_message({"tool_calls": message.get("tool_calls")}).tool_calls


def past_calls(messages: Sequence[Message]) -> list[PastCall]:
    """Return every call in the messages, oldest first, with its result.

    The `ToolCall` objects are shared between steps, so do not change them.
    """
    calls: list[PastCall] = []
    unanswered: list[PastCall] = []
    for position, message in enumerate(messages):
        if message["role"] == "assistant" and message.get("tool_calls"):
            made = [PastCall(_past_call(call), None, position) for call in message["tool_calls"]]
            calls += made
            unanswered = made + unanswered  # Some servers reuse ids, so the latest come first.
        elif message["role"] in ("tool", "function") and unanswered:
            ids = [past.call.id for past in unanswered]
            id = message.get("tool_call_id")
            unanswered.pop(ids.index(id) if id in ids else 0).result = text_of(message)
    return calls


def _past_call(written: Message) -> ToolCall:
    """Read one call. Each step repeats the calls of the last, so short ones are cached."""
    function, id = written.get("function") or {}, written.get("id")
    name, arguments = function.get("name"), function.get("arguments")
    is_plain = isinstance(name, str) and isinstance(id, str) and not written.get("custom")
    if is_plain and isinstance(arguments, str) and len(arguments) <= _CACHED_LENGTH:
        return _cached_call(name or "unknown", arguments, id)
    return calls_in({"tool_calls": [written]})[0]


def is_from_user(message: Message) -> bool:
    """Return whether the user wrote the message. The guard's notes have the user's role too."""
    return message["role"] == "user" and not text_of(message).startswith(GUARD_NOTE)


def current_turn(messages: Sequence[Message]) -> Sequence[Message]:
    """Return the messages that follow the user's latest message."""
    start = len(messages)
    while start and not is_from_user(messages[start - 1]):
        start -= 1
    return messages[start:]
