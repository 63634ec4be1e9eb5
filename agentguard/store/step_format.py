"""The stored form of a conversation's steps, which holds each message only once."""

from __future__ import annotations

from typing import Any, cast

from agentguard.messages import Json
from agentguard.traces.conversation import Step
from agentguard.traces.prefixes import Prefix, shared_length


def pack(steps: list[Step], messages: list[Json], places: dict[str, int]) -> Json:
    """Turn steps into JSON in which each message is an index.

    The indexes count through the conversation's `messages`, and then through the list "others". A
    model call lists only the inputs that the call before it lacked. `places` has, by step id, the
    index of the message that the step wrote.
    """
    own = {id(message): number for number, message in enumerate(messages)}
    numbers: dict[str, int] = {}
    others: list[Json] = []

    def number_of(message: Json) -> int:
        if id(message) in own:  # Most are the very same objects, which need no comparing.
            return own[id(message)]
        if not numbers:
            numbers.update({repr(known): number for number, known in enumerate(messages)})
        if (key := repr(message)) not in numbers:
            numbers[key] = len(messages) + len(others)
            others.append(message)
        return numbers[key]

    def numbered(listed: list[Json]) -> list[int]:
        return list(map(number_of, listed)) if listed else []

    rows: list[list[Any]] = []
    last = Step("", "model")
    for step in steps:
        shared = shared_length(last.inputs, step.inputs) if step.kind == "model" else 0
        lists = map(numbered, (step.system, step.inputs[shared:], step.outputs))
        rows.append([step.id, step.kind, step.trace, step.start, step.end, shared, *lists])
        last = step if step.kind == "model" and step.inputs else last
    return {"steps": rows, "others": others, "places": places}


def unpack(packed: Json | None, messages: list[Json]) -> list[Step]:
    """Rebuild the steps from what `pack` gave. A conversation imported whole is one step."""
    if packed is None:
        return [Step("", "model", inputs=messages)] if messages else []
    pool, steps = messages + packed["others"], []
    history = Prefix([], 0)
    for id, kind, trace, start, end, shared, *lists in packed["steps"]:
        system, inputs, outputs = ([pool[number] for number in listed] for listed in lists)
        if kind == "model" and (shared or inputs):
            # Steps share one read-only history, since a list for each takes quadratic memory.
            history = history.branched(shared, inputs)
            inputs = cast(list[Json], history)
        steps.append(Step(id, kind, trace, start, end, system, inputs, outputs))
    return steps
