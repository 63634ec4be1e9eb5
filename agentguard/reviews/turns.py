"""Remembering what the guard has held in a turn, which lasts until the user speaks again."""

from __future__ import annotations

import re
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from agentguard.messages import Message, text_of
from agentguard.messages.history import is_from_user
from agentguard.risk import Decision
from agentguard.risk.history_signals import HeldCall, as_calls
from agentguard.traces.conversation import digest

REFERENCE = re.compile(r"(?<=Reference )[\da-f]{32}(?=])")
"""The id of a decision, as it stands at the end of the notice that replaced its action."""
RETRY_SECONDS = 600
"""For how long a request with no conversation id may be a retry of one that was held."""

_MAX_TURNS = 10_000


@dataclass
class Hold:
    """One action that the guard held, and what became of it.

    Attributes:
        id: The id of the decision.
        calls: The calls that were held.
        user_turns: How many messages the user had sent.
        twin_calls: The calls to hold in a request that has the same user messages but no
            conversation id. Such a request may be a retry, or may come from another user.
        time: When the action was held, or when its review ended.
        note: What the model should be told about it.
    """

    id: str
    calls: list[HeldCall]
    user_turns: int
    twin_calls: list[HeldCall]
    time: float
    note: str | None = None

    @classmethod
    def of(
        cls, decision: Decision, turned_down: Sequence[int], user_turns: int, reviewed: bool
    ) -> Hold:
        """Describe a held decision. `reviewed` is False if it was never put to a reviewer."""
        calls = as_calls(decision.action)
        positions = decision.calls_to_review if decision.action.tool_calls else [0]
        held = {index: HeldCall(calls[index], index in turned_down) for index in positions}
        # Skip calls held only for resembling an earlier hold, or each would cause the next.
        echoes = {signal.call or 0 for signal in decision.signals if signal.name == "held_before"}
        twin_calls = [
            call._replace(certain=False)
            for index, call in held.items()
            if turned_down or (reviewed and index not in echoes)
        ]
        return cls(decision.id, list(held.values()), user_turns, twin_calls, time.time())


@dataclass
class Turn:
    """The turn that a request belongs to.

    Attributes:
        messages: The conversation so far.
        conversation_id: The application's id for the conversation, if it gave one.
        caller: Whatever tells the sender from others, such as the agent's name and an API key.
    """

    messages: Sequence[Message]
    conversation_id: str | None
    caller: object = None

    @cached_property
    def said(self) -> list[str]:
        """The texts of the user's messages."""
        return [text_of(message) for message in self.messages if is_from_user(message)]

    @cached_property
    def key(self) -> str:
        """A digest that every request of this turn shares.

        With a conversation id, the key stays the same even if the agent trims its history.
        """
        named = self.conversation_id
        return digest([named, self.said[-1:]] if named else [self.caller, self.said])

    def history_key(self, length: int | None = None) -> str:
        """Return a digest of the sender and of the first `length` messages, by default all."""
        return digest([self.caller, list(self.messages[:length])])

    @cached_property
    def references(self) -> set[str]:
        """The ids of the decisions whose notices stand in the history."""
        own = (text_of(message) for message in self.messages if message["role"] == "assistant")
        return {id for text in own if "Reference " in text for id in REFERENCE.findall(text)}

    def held_calls(self, holds: Iterable[Hold]) -> Iterator[HeldCall]:
        """Yield the held calls that apply to this request, given the holds with this turn's key."""
        for hold in holds:
            if len(self.said) > hold.user_turns:
                # The hold is from an earlier turn that began with the same words, such as "yes".
                continue
            if self.conversation_id or hold.id in self.references:
                yield from hold.calls
            elif time.time() < hold.time + RETRY_SECONDS:
                yield from hold.twin_calls


class HoldMemory:
    """The latest holds of one guard. A store, if there is one, shares them between processes."""

    def __init__(self) -> None:
        self._holds: OrderedDict[str, tuple[str, Hold]] = OrderedDict()
        self._by_turn: dict[str, dict[str, Hold]] = {}
        self._lock = threading.Lock()

    def add(self, turn: Turn, hold: Hold) -> None:
        """Remember a hold, in place of any earlier one with the same id."""
        with self._lock:
            self._holds[hold.id] = turn.key, hold
            self._by_turn.setdefault(turn.key, {})[hold.id] = hold
            if len(self._holds) > _MAX_TURNS:
                id, (key, _) = self._holds.popitem(last=False)
                del self._by_turn[key][id]
                if not self._by_turn[key]:
                    del self._by_turn[key]

    def of_turn(self, turn: Turn) -> list[Hold]:
        """Return the holds under this turn's key."""
        with self._lock:
            return list(self._by_turn.get(turn.key, {}).values()) if self._holds else []

    def get(self, id: str) -> Hold | None:
        """Return the hold of the decision with this id, if it is still remembered."""
        with self._lock:
            return self._holds[id][1] if id in self._holds else None
