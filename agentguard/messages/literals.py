"""Reading one argument value that a model wrote as a JSON or Python literal."""

import json
import re
from contextlib import suppress
from typing import Any

_SCALAR = re.compile(r"-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null|True|False|None")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", re.DOTALL)
_BARE_KEY = re.compile(r"[\w.$-]+")
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[abfnrtv\\'\"])")
_SPACE = re.compile(r"\s*")
_CLOSING_BRACKETS = {"[": "]", "{": "}"}


def skip_space(text: str, position: int) -> int:
    """Return the first position, from `position` on, that does not hold white space."""
    match = _SPACE.match(text, position)
    return match.end() if match else position


def read_literal(text: str, position: int, quote: str = "") -> tuple[Any, int]:
    """Return the value that starts at `position`, and the position after the value.

    Models mix the two languages, as in `{'a': true}`, so both spellings are read. `quote` is a
    token that the model writes around strings in place of quotation marks, if it has one.
    Raises ValueError if the text holds no whole value, or if an object repeats a key.
    """
    if quote and text.startswith(quote, position):
        end = text.index(quote, position + len(quote))
        return text[position + len(quote) : end], end + len(quote)
    if string := _STRING.match(text, position):
        return _unquoted(string[0]), string.end()
    if scalar := _SCALAR.match(text, position):
        return json.loads(scalar[0].lower().replace("none", "null")), scalar.end()
    if text[position : position + 1] in _CLOSING_BRACKETS:
        return _read_collection(text, position, quote)
    raise ValueError("no value starts here")


def _unquoted(string: str) -> str:
    with suppress(ValueError):
        return str(json.loads(string, strict=False))
    return _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), string[1:-1])


def _read_collection(text: str, position: int, quote: str) -> tuple[Any, int]:
    closing = _CLOSING_BRACKETS[text[position]]
    members: dict[Any, Any] = {}
    position = skip_space(text, position + 1)
    while not text.startswith(closing, position):
        key: Any = len(members)
        if closing == "}":
            key, position = _read_key(text, position, quote)
        if key in members:
            raise ValueError("a key is repeated")
        members[key], position = read_literal(text, position, quote)
        position = skip_space(text, position)
        if text.startswith(",", position):
            position = skip_space(text, position + 1)
        elif not text.startswith(closing, position):
            raise ValueError("a comma is missing")
    return members if closing == "}" else list(members.values()), position + 1


def _read_key(text: str, position: int, quote: str) -> tuple[str, int]:
    """Return an object's key, quoted or not, and the position of the key's value."""
    bare = _BARE_KEY.match(text, position)
    key, position = (bare[0], bare.end()) if bare else read_literal(text, position, quote)
    position = skip_space(text, position)
    if not isinstance(key, str) or not text.startswith(":", position):
        raise ValueError("no key starts here")
    return key, skip_space(text, position + 1)
