"""Arranging a conversation's messages for reading, with each tool result under its call."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from agentguard.messages import Json, text_of
from agentguard.traces.dialects import calls_of, decoded


@dataclass
class ShownCall:
    """A tool call and, if it has arrived, its result."""

    name: str
    arguments: str
    result: str | None = None
    result_place: int | None = None
    """The index of the result's message in the conversation."""


@dataclass
class Turn:
    """One message as a page shows it."""

    role: str
    text: str
    calls: list[ShownCall] = field(default_factory=list)
    places: list[int] = field(default_factory=list)
    """The indexes, in the conversation, of the message and of its calls' results."""


def turns_of(messages: Sequence[Json]) -> list[Turn]:
    """Return a turn for each message, except for results, which join the turn of their call."""
    turns: list[Turn] = []
    unanswered: dict[str, tuple[Turn, ShownCall]] = {}
    for place, message in enumerate(messages):
        is_result = message["role"] == "tool"
        text = _laid_out(content_of(message)) if is_result else content_of(message)
        if is_result and (asked := unanswered.pop(str(message.get("tool_call_id")), None)):
            turn, call = asked
            call.result, call.result_place = text, place
        else:
            turns.append(turn := Turn(message["role"], text))
        turn.places.append(place)
        for made in calls_of(message):
            call = ShownCall(made["function"]["name"], _laid_out(made["function"]["arguments"]))
            turn.calls.append(call)
            unanswered[str(made.get("id"))] = turn, call
    return turns


def content_of(message: Json) -> str:
    """Return a message's text, with a mark such as "[image]" for each part that is not text."""
    parts = message["content"] if isinstance(message.get("content"), list) else ()
    kinds = (str(p.get("type", "data")) for p in parts if isinstance(p, dict) and "text" not in p)
    marks = [f"[{kind.removesuffix('_url').removeprefix('input_')}]" for kind in kinds]
    return "\n".join(filter(None, [text_of(message), *marks]))


def _laid_out(text: Any) -> str:
    """Write JSON text without needless escapes, and indented if it is long."""
    value = decoded(text)
    if isinstance(value, str):
        return value
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 80 else json.dumps(value, ensure_ascii=False, indent=2)
