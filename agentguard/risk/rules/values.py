"""Turning tool results and other Python values into the plain data that an expression reads."""

from __future__ import annotations

import ast
import dataclasses
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from agentguard.messages.action import MAX_NESTING

MAX_REPR_LENGTH = 1_000_000
"""A longer Python repr stays text, because Python's parser needs about 200 times its size."""

# The CEL library cuts text off at a NUL, so that "a\0b" would equal "a", and fails on surrogates.
_UNSAFE_CHARACTER = re.compile("[\0\ud800-\udfff]")
_CODE_FENCE = re.compile(r"```\w*\n(.*)\n```", re.DOTALL)
_REPR_START = re.compile(r"[\[{(]|[\w.]+\(")
_FIELDS_START = re.compile(r"[A-Za-z_]\w*=")
_LABEL = re.compile(r"[\w #'.-]{1,80}:\s*(?=[\[{])")
# The closing quote is optional, so that an unclosed string is scanned only once.
_STRING = r"""'(?:[^'\\\n]|\\.)*+'?|"(?:[^"\\\n]|\\.)*+"?"""
_ANGLE_BRACKETS = re.compile(rf"({_STRING})|<[\w.]+: ([^<>]*+)>|<[^<>]*+>")
_SPACE_BEFORE_FIELD = re.compile(rf"({_STRING})|(?<!,) (?=\w+=)")
_JSON_CONSTANTS = {"true": True, "false": False, "null": None}
_UNREADABLE = (ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError)


def plain(value: Any, depth: int = 0) -> Any:
    """Return a copy of a value that holds only types which CEL has.

    Raises:
        ValueError: The value is nested too deeply, or contains itself.
    """
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, str):
        return _UNSAFE_CHARACTER.sub("\ufffd", value)
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**63 else float(Decimal(value))
    if value is None or isinstance(value, float | timedelta):
        return value
    if depth > MAX_NESTING:
        raise ValueError("a value is nested too deeply")
    if isinstance(value, Mapping):
        return {plain(str(key)): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, datetime):
        return value if value.tzinfo else value.replace(tzinfo=UTC)
    if isinstance(value, BaseModel):
        return plain(dict(value), depth + 1)
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return plain(fields, depth + 1)
    return plain(str(value))


def parse_result(text: str) -> Any:
    """Return the data in a tool's result, or the text itself if it holds none.

    The data may be JSON, JSON Lines, or the repr of Python dicts, lists, dataclasses or pydantic
    models, and may follow a label such as "Order:". Nothing in the text is executed.
    """
    body = text.strip()
    if label := _LABEL.match(body):
        body = body[label.end() :]
    if fenced := _CODE_FENCE.fullmatch(body):
        body = fenced[1]
    for parse in (_parse_json, _parse_repr):
        with suppress(*_UNREADABLE):
            return plain(parse(body))
    return plain(text)


def _parse_json(text: str) -> Any:
    """Parse JSON. Several documents in a row, as in JSON Lines, become a list."""
    documents: list[Any] = []
    decoder, position = json.JSONDecoder(), 0
    while position < len(text) or not documents:
        document, position = decoder.raw_decode(text, position)
        documents.append(document)
        while text[position : position + 1].isspace():
            position += 1
    if len(documents) == 1:
        return documents[0]
    if not all(isinstance(document, dict | list) for document in documents):
        raise ValueError("This is text that begins with a number, such as a date.")
    return documents


def _parse_repr(text: str) -> Any:
    if len(text) > MAX_REPR_LENGTH:
        raise ValueError("The text is too long to parse.")
    if _FIELDS_START.match(text):  # `str()` of a pydantic model, as in "id=1 status='open'".
        text = f"Model({_SPACE_BEFORE_FIELD.sub(lambda match: match[1] or ', ', text)})"
    if not _REPR_START.match(text):
        raise ValueError("The text is not a repr.")
    # An enum member, as in "<Status.OPEN: 'open'>", becomes its value, and other objects None.
    text = _ANGLE_BRACKETS.sub(lambda match: match[1] or match[2] or "None", text)
    return _value_of(ast.parse(text, mode="eval").body)


def _value_of(node: ast.expr) -> Any:
    match node:
        case ast.Dict(keys=keys, values=values):
            return {str(_value_of(k)): _value_of(v) for k, v in zip(keys, values, strict=True) if k}
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return [_value_of(item) for item in items]
        case ast.Name(id=name):
            return _JSON_CONSTANTS.get(name, name)
        case ast.Attribute(attr=name):
            return name
        case ast.Call():
            return _value_of_call(node)
    return ast.literal_eval(node)


def _value_of_call(node: ast.Call) -> Any:
    """Read what a constructor was given, as in `Order(id=1)` or `Decimal('2.50')`."""
    name = ast.unparse(node.func).rpartition(".")[2]
    given = [_value_of(argument) for argument in node.args]
    fields = {keyword.arg: _value_of(keyword.value) for keyword in node.keywords}
    if name == "datetime":
        # The repr of a time zone names it or gives its offset: `timezone(timedelta(seconds=60))`.
        return _with_zone(datetime(*given), fields.get("tzinfo")).isoformat()
    if name == "date":
        return date(*given).isoformat()
    if name == "timedelta":
        return timedelta(*given, **{str(unit): amount for unit, amount in fields.items()})
    if name == "Decimal":
        return float(*given)
    return fields or (given[0] if len(given) == 1 else given)


def _with_zone(moment: datetime, zone: Any) -> datetime:
    if isinstance(zone, dict):
        zone = zone.get("key")
    if isinstance(zone, int):
        zone = timedelta(seconds=zone)
    if isinstance(zone, timedelta):
        return moment.replace(tzinfo=timezone(zone))
    if zone is None:
        return moment
    return moment.replace(tzinfo=time_zone(str(zone)))


def time_zone(name: str) -> tzinfo:
    """Return the time zone with an IANA name, such as "Europe/Paris"."""
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, OSError) as error:
        raise ValueError(f"there is no time zone named {name!r}") from error
