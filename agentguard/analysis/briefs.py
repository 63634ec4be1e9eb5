"""Reducing each conversation to a brief: a few facts, small enough that many fit in memory."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from agentguard.analysis.goals.requests import request_of
from agentguard.analysis.hand_offs import announces_hand_off, is_hand_off
from agentguard.messages import Json, text_of
from agentguard.messages.history import reads_as_failure
from agentguard.traces import Conversation
from agentguard.traces.conversation import plain
from agentguard.traces.dialects import calls_of

_TURN_LENGTH = 200
_MOST_TURNS = 6
_NUMBER = re.compile(r"\d+")
_GIVING_UP = re.compile(
    r"\b(i|we)(['\u2019]m| am| was| are| were)? (can ?not|can['\u2019]t|could not|couldn['\u2019]t"
    r"|unable to|not able to)|\btry again later|\bsomething went wrong",
    re.I,
)


@dataclass(slots=True)
class Brief:
    """The facts about one conversation that the analysis uses."""

    id: str
    time: float | None
    version: str | None
    request: str
    """What the user wrote, without values, names and pleasantries. Empty if nothing is left."""
    tool_use: tuple[str, ...]
    """The tools that were called, and the names of the arguments that they got."""
    people: tuple[str, ...]
    """The names of people that the tools were given, which no goal may be named after."""
    opening: str
    """The user's first messages with their numbers intact, to show as an example."""
    turns: list[str]
    """The user's longest messages, which are searched for a second goal."""
    fingerprint: int
    """A hash of the messages, which is equal for copies of one conversation."""
    size: int
    """The number of messages."""
    errors: int
    """The number of tool results that report a failure."""
    repeats: int
    """The number of tool calls that are the same as an earlier one."""
    tools: Counter[str]
    handed_off: bool
    gave_up: bool
    """The agent's last words say, in English, that it could not do something."""


def dialogue(messages: Iterable[Json]) -> list[Json]:
    """Return the messages without the system's and the developer's instructions."""
    return [message for message in messages if message["role"] not in ("system", "developer")]


def _normalised(text: str) -> str:
    return plain(_NUMBER.sub("1", " ".join(text.split())))


def brief_of(conversation: Conversation) -> Brief:
    """Reduce a conversation to its brief."""
    messages = dialogue(conversation.messages)
    calls = [
        (c["function"]["name"], c["function"]["arguments"]) for m in messages for c in calls_of(m)
    ]
    turns = [text_of(m)[:_TURN_LENGTH] for m in messages if m["role"] == "user"]
    results = [m for m in messages if m["role"] == "tool"]
    closing = [text_of(m)[:2000] for m in messages[-3:] if m["role"] == "assistant"]
    tools = Counter(name for name, _ in calls)
    return Brief(
        conversation.id,
        conversation.ended,
        conversation.version,
        *request_of(messages),
        plain(" · ".join(" ".join(turn.split()) for turn in turns[:4]))[:_TURN_LENGTH],
        list(map(_normalised, sorted(turns, key=len)[-_MOST_TURNS:])) if len(turns) > 1 else [],
        zlib.crc32("".join(map(text_of, messages)).encode(errors="replace")),
        len(messages),
        sum(bool(m.get("is_error") or reads_as_failure(text_of(m))) for m in results),
        len(calls) - len(set(calls)),
        tools,
        any(map(is_hand_off, tools)) or any(map(announces_hand_off, closing)),
        any(map(_GIVING_UP.search, closing[-1:])),
    )
