"""A conversation's steps as they are stored: with no message twice, however often it was sent."""

from __future__ import annotations

from typing import Any, cast

from agentguard.messages import Json
from agentguard.traces.conversation import Step
from agentguard.traces.prefixes import Prefix, shared_length


def pack(steps: list[Step], messages: list[Json], places: dict[str, int]) -> Json:
    """A step names its messages by number, and of a history only what the one before lacked."""
    numbers = {repr(message): number for number, message in enumerate(messages)}
    others: list[Json] = []

    def numbered(listed: list[Json]) -> list[int]:
        if not listed:
            return []
        keys = list(map(repr, listed))
        for key, message in zip(keys, listed, strict=True):
            if key not in numbers:
                numbers[key] = len(messages) + len(others)
                others.append(message)
        return [numbers[key] for key in keys]

    rows: list[list[Any]] = []
    last = Step("", "model")
    for step in steps:
        shared = shared_length(last.inputs, step.inputs) if step.kind == "model" else 0
        lists = map(numbered, (step.system, step.inputs[shared:], step.outputs))
        rows.append([step.id, step.kind, step.trace, step.start, step.end, shared, *lists])
        last = step if step.kind == "model" and step.inputs else last
    return {"steps": rows, "others": others, "places": places}


def unpack(packed: Json | None, messages: list[Json]) -> list[Step]:
    if packed is None:
        return [Step("", "model", inputs=messages)] if messages else []
    pool, steps = messages + packed["others"], []
    history = Prefix([], 0)
    for id, kind, trace, start, end, shared, *lists in packed["steps"]:
        system, inputs, outputs = ([pool[number] for number in listed] for listed in lists)
        if kind == "model" and (shared or inputs):
            # It is only read, and a list for each step would take the square of the length.
            history = history.branched(shared, inputs)
            inputs = cast(list[Json], history)
        steps.append(Step(id, kind, trace, start, end, system, inputs, outputs))
    return steps
