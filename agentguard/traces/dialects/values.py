"""Reading JSON values as exporters write them."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from agentguard.errors import InputError

MAX_DEPTH = 200
"""This keeps code that walks a value within Python's limit on recursion."""
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} levels deep"
_EMPTY: tuple[Any, ...] = (None, "", [])


class _Decoder(json.JSONDecoder):
    def raw_decode(self, s: str, idx: int = 0) -> tuple[Any, int]:
        try:
            value, end = super().raw_decode(s, idx)
        except RecursionError:
            raise InputError(_TOO_DEEP) from None
        if s.count("[", idx, end) + s.count("{", idx, end) > MAX_DEPTH:
            check_depth(value)
        return value, end


def check_depth(value: Any) -> None:
    """Raise InputError if a value is nested more than MAX_DEPTH levels deep."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        members = (outer.values() if isinstance(outer, dict) else outer for outer in level)
        if not (level := [m for some in members for m in some if type(m) in (dict, list)]):
            return
    raise InputError(_TOO_DEEP)


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


JSON = _Decoder(parse_constant=_finite, parse_float=_finite)
"""A JSON decoder that limits nesting, and reads NaN and infinity as null."""


def first(record: Mapping[str, Any], *names: str) -> Any:
    """Return the first of these fields that is neither missing, null nor empty text."""
    for name in names:
        if (value := record.get(name)) is not None and value != "":
            return value
    return None


def decoded(value: Any) -> Any:
    """Parse a value that is JSON text, even if it was encoded twice. Return others unchanged."""
    while isinstance(value, str) and value[:1] in ("{", "[", '"'):
        try:
            value = JSON.decode(value)
        except ValueError:
            break
    return value


def mapping(value: Any) -> dict[str, Any]:
    """Return a value as an object, parsing it if it is JSON text. Anything else gives {}."""
    value = decoded(value)
    return value if isinstance(value, dict) else {}


def value_at(value: Any, path: str) -> Any:
    """Return the value at a dotted path such as "request.messages.0", or None if there is none.

    JSON text on the way is parsed, and a key may itself contain dots. A name that is applied to
    a list is applied to each member, and the results are returned as one list.
    """
    if not path:
        return value
    value = decoded(value)
    head, _, rest = path.partition(".")
    if isinstance(value, list):
        if head.removeprefix("-").isdecimal():
            is_there = -len(value) <= int(head) < len(value)
            return value_at(value[int(head)], rest) if is_there else None
        found = (item for member in value if (item := value_at(member, path)) is not None)
        return [one for item in found for one in (item if type(item) is list else [item])] or None
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    while rest and head not in value:
        more, _, rest = rest.partition(".")
        head = f"{head}.{more}"
    return value_at(value[head], rest) if head in value else None


def first_at(record: Any, paths: str) -> Any:
    """Return the first value that is not empty at any of these space-separated paths."""
    for path in paths.split():
        if (value := value_at(record, path) if "." in path else record.get(path)) not in _EMPTY:
            return value
    return None


class NamedFields:
    """The fields that the user named with --column, such as text=payload.body."""

    def __init__(self, paths: Mapping[str, str]) -> None:
        self.paths = paths
        self.found: set[str] = set()
        """The meanings whose path has matched at least one record."""

    def get(self, record: Any, meaning: str, usual: str = "") -> Any:
        """Return the value at the path named for `meaning`, or else at the `usual` paths."""
        if (path := self.paths.get(meaning)) and (value := value_at(record, path)) not in _EMPTY:
            self.found.add(meaning)
            return value
        return first_at(record, usual)
