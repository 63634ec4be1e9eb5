"""Reducing each conversation to a trail: what the search for failures needs to know about it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher

from agentguard.analysis.completion.features import WORD
from agentguard.analysis.failures.symptoms import (
    Call,
    Symptom,
    calls_made,
    symptoms_in,
)
from agentguard.messages import Json, text_of
from agentguard.messages.action import values_in
from agentguard.traces import Conversation

_REQUEST_LENGTH = 600
_MOST_CALLS = 100
_NUMBER = re.compile(r"\d+")


@dataclass(slots=True)
class Trail:
    """What one conversation did, and what visibly went wrong in it."""

    symptoms: list[Symptom]
    tools: Counter[str]
    writes: Counter[str]
    """How often each tool changed something."""
    places: dict[str, int]
    """The index of the message that first called each tool."""
    characters: int
    """The length of all that the user and the agent wrote."""
    user_turns: int
    last_call_failed: bool
    """The last tool call gave an error or found nothing."""
    last_speaker: str
    """The last message's role. A message that calls a tool counts as "tool"."""
    last_message: int
    last_reply: int
    """The index of the agent's last message, or -1 if it has none."""


@dataclass
class Trails:
    """The trails of many conversations, with a row of hashed word counts for each.

    Attributes:
        requests: The words, and pairs of words, with which the user began.
        actions: The calls, their order, their arguments and their results.
        closings: The words of the last messages.

    `actions` and `closings` are empty unless there are outcomes to learn from.
    """

    each: list[Trail]
    requests: Any
    actions: Any
    closings: Any

    @classmethod
    def of(cls, conversations: Sequence[Conversation], for_learning: bool) -> Trails:
        """Read a batch of conversations."""
        logs = [conversation.messages for conversation in conversations]
        calls = list(map(calls_made, logs))
        return cls(
            list(map(_trail, logs, calls)),
            _hashed(map(_request_terms, logs)),
            _hashed(_action_terms(own) if for_learning else [] for own in calls),
            _hashed(_closing_terms(own) if for_learning else [] for own in logs),
        )

    @classmethod
    def joined(cls, parts: Sequence[Trails]) -> Trails:
        """Concatenate the trails of several batches."""
        matrices = zip(*((p.requests, p.actions, p.closings) for p in parts), strict=True)
        each = [trail for part in parts for trail in part.each]
        return cls(each, *(sparse.vstack(rows, format="csr") for rows in matrices))


def _trail(messages: Sequence[Json], calls: Sequence[Call]) -> Trail:
    roles, last = [m["role"] for m in messages], messages[-1] if messages else {"role": ""}
    return Trail(
        symptoms_in(messages, calls),
        Counter(call.tool for call in calls),
        Counter(call.tool for call in calls if call.changed_something),
        {call.tool: call.message for call in reversed(calls)},
        sum(len(text_of(m)) for m in messages if m["role"] in ("user", "assistant")),
        roles.count("user"),
        bool(calls) and calls[-1].ending in ("error", "empty"),
        "tool" if last.get("tool_calls") else last["role"],
        max(len(messages) - 1, 0),
        max((at for at, role in enumerate(roles) if role == "assistant"), default=-1),
    )


def _hashed(rows: Iterable[list[str]]) -> Any:
    hasher = FeatureHasher(1 << 18, input_type="string", alternate_sign=False, dtype=np.float32)
    # The hasher takes only text that can be encoded, and needs at least one row.
    encoded = ([term.encode(errors="replace") for term in row] for row in [[], *rows])
    return hasher.transform(encoded)[1:]


def _words(text: str) -> list[str]:
    return WORD.findall(_NUMBER.sub("1", text.lower()))


def _request_terms(messages: Sequence[Json]) -> list[str]:
    said = (text_of(m)[:_REQUEST_LENGTH] for m in messages if m["role"] == "user")
    words = _words(" ".join(said)[:_REQUEST_LENGTH])
    return [*words, *map(" ".join, pairwise(words))]


def _action_terms(calls: Sequence[Call]) -> list[str]:
    terms, previous = [], "start"
    for call in calls[-_MOST_CALLS:]:
        records = min(call.result.count("}"), 6) if call.result.startswith("[") else 0
        step = f"{call.tool} {call.ending} {records}"
        terms += [call.tool, step, f"{previous} then {call.tool}"]
        terms += [f"{call.tool}({name})" for name in call.arguments]
        for name, value in list(values_in(call.arguments))[:30]:
            terms += [f"{name}={word}" for word in WORD.findall(str(value)[:60].lower())]
        if len(call.result) < 100:
            terms += [f"result {word}" for word in _words(call.result)]
        previous = step
    counts = Counter(call.tool for call in calls)
    return [*terms, f"{previous} then end", *(f"{t} x{min(n, 4)}" for t, n in counts.items())]


def _closing_terms(messages: Sequence[Json]) -> list[str]:
    terms = []
    for role, skipped in (("assistant", 0), ("user", 1)):
        texts = [text for m in messages if m["role"] == role and (text := text_of(m))]
        terms += [f"{role} {word}" for text in texts[skipped:][-2:] for word in _words(text[:400])]
    return terms
