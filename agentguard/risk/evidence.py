"""What a decision keeps about each write, so that a risk model can be fitted to labels later."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from agentguard.messages import Message, Record
from agentguard.risk.facts import FactFinder, checksum
from agentguard.risk.signals import Case, Signal

EVIDENCE_VERSION = 1
"""Raise this whenever a fact changes its meaning, since a model reads only its own version."""

_FACT_BITS = 20
_MAX_FACTS = 400


class Evidence(Record):
    """A summary of one write and its circumstances. It holds no value and no text.

    Attributes:
        version: The version of the code that worked the facts out.
        tool: The name of the tool that is called.
        facts: The hashes of the facts that are true of the call. `risk/facts.py` lists them.
        numbers: The value of each signal about the call, such as the confidence, by its name.
        lookups: The names of the look-ups that have already succeeded in the conversation.
        earlier_writes: How many of the conversation's earlier actions held a write.
    """

    version: int = EVIDENCE_VERSION
    tool: str
    facts: list[int]
    numbers: dict[str, float] = {}
    lookups: list[str] = []
    earlier_writes: int = 0


def gather_evidence(
    case: Case,
    signals: Sequence[Signal],
    is_write: Callable[[str], bool],
    argument_confidence: Sequence[Mapping[str, float]] = (),
) -> list[Evidence]:
    """Return the evidence about each of the action's writes.

    Args:
        case: The action, with the conversation before it.
        signals: The other signals about the action.
        is_write: Tells from a tool's name whether calls to the tool are guarded.
        argument_confidence: For each call, how likely each argument's value was.
    """
    finder, offered = FactFinder(case), case.tools.schemas
    # A model can put any text in place of a tool's name, so only offered names are kept.
    succeeded = {past.call.name for past in case.history if past.succeeded} & offered.keys()
    lookups = sorted(name for name in succeeded if not is_write(name))
    actions = (message for message in case.messages if message.get("tool_calls"))
    earlier_writes = sum(any(map(is_write, _tools_called(message))) for message in actions)
    found = []
    for index in case.writes:
        call = case.action.tool_calls[index]
        numbers = {s.name: s.value for s in signals if s.call in (None, index)}
        for chances in argument_confidence[index : index + 1]:
            numbers["argument_confidence"] = min(chances.values(), default=None)
        hashes = {fact_id(fact) for fact in finder.facts(call)}
        found.append(
            Evidence(
                tool=call.name if call.name in offered else "",
                facts=sorted(hashes)[:_MAX_FACTS],
                numbers={
                    name: round(value, 4)
                    for name, value in numbers.items()
                    if value is not None and math.isfinite(value)
                },
                lookups=lookups,
                earlier_writes=earlier_writes,
            )
        )
    return found


def fact_id(fact: str) -> int:
    """Return the number that stands for a fact in `Evidence.facts`."""
    return checksum(fact) >> (32 - _FACT_BITS)


def _tools_called(message: Message) -> list[str]:
    """Return only the names, which is much quicker than parsing the calls."""
    calls = (call.get("custom") or call.get("function") for call in message["tool_calls"])
    return [(call or {}).get("name", "") for call in calls]
