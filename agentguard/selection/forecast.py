"""Predicting from the end of a conversation whether the next step will need votes.

The prediction decides only when the votes start. It never changes a choice or a confidence.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence

from agentguard.messages import Message, calls_in, text_of

Features = dict[int, float]

LEAST_EXAMPLES = 10
"""How many steps must have needed votes before the forecast predicts any."""

_SLOTS = 2**16
_RATE = 0.7
_FORGETTING = 0.998
_GRAM = 4
_START_OF_USERS_WORDS = 64
_END_OF_AGENTS_WORDS = 128


class VoteForecast:
    """A logistic regression that learns from each of a guard's steps, as the guard runs.

    It finds, for example, that a write tends to follow a user's "yes" to the agent's "Shall I go
    ahead?", in whatever language they speak. It holds only numbers, and only in memory. Threads
    share it without a lock, since a lost update does no harm.
    """

    def __init__(self) -> None:
        self._weights: dict[int, float] = {}
        self._squared_gradients: dict[int, float] = {}
        self._examples = 0

    def expects_votes(self, features: Features) -> bool:
        """Return whether a step with these features is more likely than not to need votes."""
        return self._examples >= LEAST_EXAMPLES and self._probability(features) > 0.5

    def learn(self, features: Features, needed_votes: bool) -> None:
        """Learn from a step's outcome. Each weight has its own learning rate, as in AdaGrad."""
        self._examples += needed_votes
        error = needed_votes - self._probability(features)
        for slot, value in features.items():
            gradient = error * value
            squares = _FORGETTING * self._squared_gradients.get(slot, 0) + gradient**2
            self._squared_gradients[slot] = squares
            change = _RATE * gradient / math.sqrt(squares + 0.1)
            self._weights[slot] = self._weights.get(slot, 0) + change

    def _probability(self, features: Features) -> float:
        total = sum(self._weights.get(slot, 0) * value for slot, value in features.items())
        return (1 + math.tanh(total / 2)) / 2


def features_of(messages: Sequence[Message]) -> Features:
    """Describe a conversation by its latest call, and by what each side said last."""
    last, newest_first = messages[-1], messages[::-1]
    agents = [message for message in newest_first if message["role"] == "assistant"]
    calling = [message for message in agents if message.get("tool_calls")]
    user = next((text_of(m) for m in newest_first if m["role"] == "user"), "")
    agent = next((text_of(m) for m in agents if not m.get("tool_calls")), "")
    user, agent = user[:_START_OF_USERS_WORDS].casefold(), agent[-_END_OF_AGENTS_WORDS:].casefold()
    groups = {
        "shape": {
            "",
            f"after {_last_tool(calling[0]) if calling else ''}",
            f"calls {len(calling).bit_length()}",
            f"length {len(text_of(last)).bit_length()}",
        },
        "opening": {user[: _GRAM - 1]},
        "user": _grams(user),
        "agent": _grams(agent),
    }
    # The same words mean something else once a tool has answered, so the role is part of each name.
    return {
        zlib.crc32(f"{last['role']} {group} {name}".encode(errors="replace")) % _SLOTS: weight
        for group, names in groups.items()
        for weight in [1 / math.sqrt(len(names) or 1)]
        for name in names
    }


def _last_tool(message: Message) -> str:
    try:
        return calls_in(message)[-1].name
    except (AttributeError, TypeError):  # A malformed history is for the provider to object to.
        return ""


def _grams(text: str) -> set[str]:
    """Return the text's runs of four characters, which need no knowledge of its script."""
    return {text[start : start + _GRAM] for start in range(len(text) - _GRAM + 1)}
