"""Remembering what the guard has held in a turn, which lasts until the user speaks again."""

from __future__ import annotations

import re
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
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
        binds_twins: Whether it also holds a request that merely looks like a retry.
        note: What the model should be told about it.
    """

    id: str
    calls: list[HeldCall]
    user_turns: int
    binds_twins: bool
    note: str | None = None
    time: float = field(default_factory=time.time)

    @classmethod
    def of(
        cls, decision: Decision, turned_down: Sequence[int], user_turns: int, reviewed: bool
    ) -> Hold:
        """Describe a held decision. `reviewed` is False if it was never put to a reviewer."""
        calls = as_calls(decision.action)
        positions = decision.calls_to_review if decision.action.tool_calls else [0]
        held = [HeldCall(calls[index], index in turned_down) for index in positions]
        # Otherwise a popular opening line, once held, would keep itself held for ever.
        is_echo = any(signal.name == "held_before" for signal in decision.signals)
        return cls(decision.id, held, user_turns, bool(turned_down) or (reviewed and not is_echo))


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
        """The same for every request of this turn, even if the agent trims its history."""
        named = self.conversation_id
        return digest([named, self.said[-1:]] if named else [self.caller, self.said])

    @cached_property
    def references(self) -> set[str]:
        """The ids of the decisions whose notices stand in the history."""
        own = (text_of(message) for message in self.messages if message["role"] == "assistant")
        return {id for text in own if "Reference " in text for id in REFERENCE.findall(text)}

    def held_calls(self, holds: Iterable[Hold]) -> Iterator[HeldCall]:
        """Return the calls of those holds under this turn's key that bear on this request."""
        for hold in holds:
            if len(self.said) > hold.user_turns:
                continue  # The user has said the same words again, such as "yes".
            if self.conversation_id or hold.id in self.references:
                yield from hold.calls
            elif hold.binds_twins and time.time() < hold.time + RETRY_SECONDS:
                yield from (call._replace(certain=False) for call in hold.calls)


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
