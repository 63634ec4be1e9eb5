"""A turn of a transcript, and the clues by which two copies of a tool call are matched."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from agentguard.messages import Json, text_of
from agentguard.messages.tools import frozen
from agentguard.traces.dialects import calls_of, decoded
from agentguard.traces.dialects.calls import (
    CallIndex,
    Clue,
    call_clues,
)


@dataclass(eq=False)
class Turn:
    """A message, with the results of its calls."""

    message: Json
    provisional: bool = False
    """Whether this is an answer that no later history has repeated yet."""
    results: dict[int, Json] = field(default_factory=dict)
    confirmed: set[int] = field(default_factory=set)
    """The calls whose results come from a history, and so are what the model really saw."""
    steps: list[str] = field(default_factory=list)

    @cached_property
    def key(self) -> object:
        """What makes two turns the same. Call ids and spacing do not count, since copies vary."""
        calls = tuple(map(call_meaning, calls_of(self.message)))
        return self.message["role"], "".join(text_of(self.message).split()), calls

    @cached_property
    def without_result(self) -> CallIndex:
        """The calls that have no result yet, for matching with tool steps."""
        clues = (
            [*call_clues(call), call_meaning(call), call_arguments(call)]
            for call in calls_of(self.message)
        )
        return CallIndex(clues, self.results)

    @cached_property
    def unconfirmed(self) -> CallIndex:
        """The calls whose result no history has shown yet."""
        return CallIndex(map(call_clues, calls_of(self.message)), self.confirmed)

    def answer(self, index: int, result: Json) -> None:
        """Set the result of the call at `index`."""
        id = calls_of(self.message)[index].get("id")
        self.results[index] = (
            result if result.get("tool_call_id") == id else {**result, "tool_call_id": id}
        )

    def confirm(self, seen: Turn) -> None:
        """Note that a later history repeats this turn, and take that history's results."""
        self.provisional = False
        for index in seen.results.keys() - self.confirmed:
            self.answer(index, seen.results[index])
            self.confirmed.add(index)


def is_same_turn(one: Json, other: Json) -> bool:
    """Return whether two messages say the same, whatever their call ids and spacing."""
    return one is other or Turn(one).key == Turn(other).key


def call_meaning(call: Json) -> Clue:
    """Return a call's tool and arguments, without its id or its spacing."""
    return "call", call["function"]["name"], call_arguments(call)


def call_arguments(call: Json) -> Clue:
    """Return a call's arguments alone. The clue's value is None if there are none."""
    arguments = decoded(call["function"]["arguments"].strip())
    return "arguments", frozen(arguments) if arguments else None


def call_identity(call: Json) -> Clue:
    """Return a call's id together with its meaning, since some servers reuse ids."""
    return str(call.get("id")), call_meaning(call)


def same_call_clues(call: Json) -> list[Clue]:
    """Return the clues that find another copy of a call: its id, and then its meaning."""
    return [("id", str(call.get("id"))), call_meaning(call)]
