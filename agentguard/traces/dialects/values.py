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
