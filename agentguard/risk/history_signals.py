"""Signals from what has happened since the user last spoke: repeats, and earlier reviews."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from agentguard.messages import Action, PastCall, ToolCall, current_turn, past_calls
from agentguard.risk.config import GateConfig
from agentguard.risk.signals import Case, Signal

REPLY = "reply"

Meaning = Callable[[ToolCall], Hashable]
"""Gives two calls the same value if they would do the same."""


class HeldCall(NamedTuple):
    """A call that the guard held earlier in this turn, that is, since the user last spoke.

    Attributes:
        call: The call.
        turned_down: Whether a reviewer rejected it, or replaced it with something else.
        certain: False if the call may come from another conversation with identical messages.
    """

    call: ToolCall
    turned_down: bool = False
    certain: bool = True


def as_calls(action: Action) -> list[ToolCall]:
    """Return the action's calls. Text is reviewed as one call to a tool named "reply"."""
    return action.tool_calls or [ToolCall(name=REPLY, arguments={"text": action.content})]


def repeats(case: Case, config: GateConfig, meaning: Meaning) -> Iterator[Signal]:
    """Object to a write that has just succeeded, or that stands twice in the action.

    A write has just succeeded if no user message and no other successful write came after it.
    Calls that the model made side by side have no order, so each of them counts as the latest.
    """
    done: list[PastCall] = []
    for past in past_calls(current_turn(case.messages)) if case.writes else ():
        if past.succeeded and config.threshold_of(past.call.name) is not None:
            done = [*(other for other in done if other.message == past.message), past]
    latest, seen = {meaning(past.call) for past in done}, set()
    for index in case.writes:
        call = case.action.tool_calls[index]
        if call.name in config.repeatable:
            continue
        cure = f"If that is normal for {call.name}, list the tool in `repeatable`."
        if (key := meaning(call)) in latest:
            message = f"The same call to {call.name} has just succeeded. {cure}"
            yield Signal(name="repeat", message=message, call=index)
        elif key in seen:
            message = f"The action makes the same call to {call.name} twice. {cure}"
            yield Signal(name="repeat", message=message, call=index)
        seen.add(key)


def earlier_reviews(case: Case, held: Sequence[HeldCall], meaning: Meaning) -> Iterator[Signal]:
    """Object to another call to a tool that was held in this turn and has not succeeded since.

    Any call to that tool counts, because a small change of arguments can leave the effect as it
    was, and because a second sampling could clear by luck what the first one held.
    """
    if not held:
        return
    # Count only successful calls as having run: an error may be the guard's own "Not run" result.
    succeeded = [past.call for past in past_calls(current_turn(case.messages)) if past.succeeded]
    for index, call in enumerate(as_calls(case.action)):
        same_tool = [earlier for earlier in held if earlier.call.name == call.name]
        turned_down = [earlier for earlier in same_tool if earlier.turned_down]
        again = [earlier for earlier in turned_down if meaning(earlier.call) == meaning(call)]
        if not case.action.tool_calls:
            if again:
                message = "A reviewer has just turned down this very text."
                yield Signal(name="held_before", message=message)
        elif any(earlier.certain for earlier in again):
            message = "This call has already been turned down. Do not retry it."
            yield Signal(name="rejected", message=message, call=index)
        elif turned_down:
            message = "A reviewer has just turned down an action like this one."
            yield Signal(name="held_before", message=message, call=index)
        elif index in case.writes and any(
            all(meaning(earlier.call) != meaning(ran) for ran in succeeded) for earlier in same_tool
        ):
            message = (
                f"An earlier call to {call.name} was held for review, "
                "and the conversation does not show that it succeeded."
            )
            yield Signal(name="held_before", message=message, call=index)
