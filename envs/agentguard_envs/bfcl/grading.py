"""Whether tool calls match BFCL's accepted answers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import networkx

from agentguard import ToolCall

_OPTIONAL = ""
_IGNORED = re.compile(r"[\s,./\-_*^]")

Expected = dict[str, dict[str, list[Any]]]
"""One call: its name, and each argument's accepted values."""


def calls_match(
    calls: Sequence[ToolCall], expected: Sequence[Expected], required: dict[str, list[str]]
) -> bool:
    """Whether the calls can be paired one to one, in any order, with the expected calls.

    `required` has each tool's required arguments. Pairing greedily would not do: an expected call
    that accepts many values could take the only match of another.
    """
    if len(calls) != len(expected):
        return False
    pairs = networkx.Graph(
        [
            (("made", i), ("expected", j))
            for i, call in enumerate(calls)
            for j, wanted in enumerate(expected)
            if call.unparsed is None
            and call.name in wanted
            and call.arguments.keys() >= set(required.get(call.name, ()))
            and _members_match(call.arguments, wanted[call.name])
        ]
    )
    return len(networkx.max_weight_matching(pairs, maxcardinality=True)) == len(calls)


def _members_match(given: dict[str, Any], accepted: dict[str, Any]) -> bool:
    options = {
        name: values if isinstance(values, list) else [values] for name, values in accepted.items()
    }
    return given.keys() <= options.keys() and all(
        any(_equal(given[name], value) for value in values)
        if name in given
        else _OPTIONAL in values
        for name, values in options.items()
    )


def _equal(given: Any, accepted: Any) -> bool:
    if isinstance(accepted, dict):
        return isinstance(given, dict) and _members_match(given, accepted)
    if isinstance(accepted, list):
        return (
            isinstance(given, list)
            and len(given) == len(accepted)
            and all(map(_equal, given, accepted))
        )
    if isinstance(accepted, str):
        return isinstance(given, str) and _plain(given) == _plain(accepted)
    return bool(given == accepted) and isinstance(given, bool) == isinstance(accepted, bool)


def _plain(text: str) -> str:
    return _IGNORED.sub("", text).lower().replace("'", '"')
