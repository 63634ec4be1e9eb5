"""The fixed text that a model writes around its thoughts, its words and its tool calls.

A syntax is plain data. `agentguard.models.chat_template` learns one from a model's chat template,
and `agentguard.messages.markup` uses it to read what the model wrote.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from agentguard.messages.action import STRICT_JSON, ToolCall
from agentguard.messages.extractors import Span, trimmed
from agentguard.messages.literals import read_literal, skip_space
from agentguard.messages.tools import Toolbox

THINK, END_THINK = "<think>", "</think>"

MARKER = re.compile(r"<[^<>\n]{1,48}>|\[/?[A-Z_]{3,32}\]")
"""A tag or a special token, such as `</tool_call>`, `<|message|>` or `[TOOL_CALLS]`."""
UNIT = re.compile(rf"{MARKER.pattern}|\w+|\S")
"""Fixed text is compared unit by unit, ignoring the white space between the units."""
ANY_NAME = "\0"
"""In fixed text, this stands for a part that varies, such as a call's id."""

_NAME = r"[\w.-]{1,128}+"
_KEY = r"""\s*+(?P<key>[^<>\n=(){},"']{1,128}?)"""


class WrittenCall(NamedTuple):
    """A tool call, with the place of the call and of each argument's value in the text."""

    call: ToolCall
    span: Span
    arguments: dict[str, Span]


@dataclass(frozen=True)
class ArgumentSyntax:
    """The fixed text of arguments that are written one by one, and not as a JSON object.

    For `<arg_key>n</arg_key><arg_value>7</arg_value>`, `first_key` and `next_key` are `<arg_key>`,
    `before_value` is `</arg_key><arg_value>`, and `after_value` is `</arg_value>`. Without an
    `after_value`, as in `n=7`, each value is a JSON or Python literal.
    """

    first_key: str
    next_key: str
    before_value: str
    after_value: str = ""
    before_text: str = ""
    """What replaces `before_value` when the value is a string, if the two differ."""
    quote: str = ""
    """A token that encloses strings in place of quotation marks."""


@dataclass(frozen=True)
class CallSyntax:
    """The fixed text of a model's tool calls, which stands in this order:

    opening NAME after_name ARGUMENTS call_end (between NAME after_name ARGUMENTS call_end)* closing
    """

    opening: str
    after_name: str
    call_end: str = ""
    between: str | None = None
    """None if the model makes one call at a time."""
    closing: str = ""
    arguments: ArgumentSyntax | None = None
    """None if the arguments are one JSON object."""

    def head(self, before: str) -> re.Pattern[str]:
        """Return the pattern of a call up to its arguments. `before` precedes the tool's name."""
        after_name, units = _pattern(self.after_name), UNIT.findall(self.after_name)
        if self.arguments is None and units and MARKER.fullmatch(units[-1]):
            # Models vary what they put between the name and this marker: an id, a content type.
            after_name = r"[^{}\n]{0,100}?" + re.escape(units[-1])
        start = _pattern(before).removeprefix(r"\s*+") + r"\s*+" if before else r"(?<![\w.-])"
        return re.compile(rf"{start}(?P<name>{_NAME}){after_name}")

    def read(self, text: str, position: int, toolbox: Toolbox) -> tuple[list[WrittenCall], int]:
        """Return the calls that start at `position`, and the position after the last one.

        Raises ValueError if the text there does not follow this syntax to the end.
        """
        calls: list[WrittenCall] = []
        head = self.head(self.opening).match(text, position)
        while head:
            if self.arguments is None:
                start = skip_space(text, head.end())
                places, end = json_members(text, start)
                call = ToolCall.from_json(head["name"], text[start:end])
            else:
                call, places, end = self._read_arguments(self.arguments, head, toolbox)
            calls.append(WrittenCall(call, (head.start("name"), end), places))
            position = _skip_ending(self.call_end, text, end)
            if self.between is None:
                break
            head = self.head(self.between).match(text, skip_space(text, position))
        if not calls:
            raise ValueError("no call starts here")
        return calls, _skip_ending(self.closing, text, position)

    def _read_arguments(
        self, syntax: ArgumentSyntax, head: re.Match[str], toolbox: Toolbox
    ) -> tuple[ToolCall, dict[str, Span], int]:
        text, position, name = head.string, head.end(), head["name"]
        values: dict[str, Any] = {}
        places = {}
        # Read arguments until `call_end` begins, so that a cut-off call cannot pass as complete.
        ending = re.compile(r"\s*+,?" + _pattern("".join(UNIT.findall(self.call_end)[:1])))
        as_text = f"(?P<text>{_pattern(syntax.before_text) if syntax.before_text else '(?!)'})"
        after_key = f"(?:{as_text}|{_pattern(syntax.before_value)})"
        while not (end := ending.match(text, position)):
            before_key = _pattern(syntax.next_key if values else syntax.first_key)
            found = re.compile(before_key + _KEY + after_key).match(text, position)
            if not found or (key := found["key"].strip()) in values:
                raise ValueError("an argument is broken or repeated")
            if syntax.after_value:
                raw, places[key], position = _read_raw(syntax, text, found.end())
                # Without quotation marks, only the markup or the schema tells 7 from "7".
                is_text = found["text"] or _takes_text(toolbox.argument_schema(name, key))
                values[key] = raw if is_text else _parsed(raw)
            else:
                start = skip_space(text, found.end())
                values[key], position = read_literal(text, start, syntax.quote)
                places[key] = start, position
        position += end[0].find(",") + 1
        return ToolCall.from_json(name, values), places, position


@dataclass(frozen=True)
class ReplySyntax:
    """How one model marks the parts of a reply. The defaults suit a model that is not known."""

    thought_start: str = THINK
    thought_end: str = END_THINK
    words_start: str = ""
    """What precedes the words for the user, such as `<|channel|>final<|message|>`."""
    words_end: str = ""
    calls: CallSyntax | None = None


DEFAULT_SYNTAX = ReplySyntax()


def json_members(text: str, start: int) -> tuple[dict[str, Span], int]:
    """Return the place of each value of the JSON object at `start`, and where the object ends."""
    if not text.startswith("{", start):
        raise ValueError("no object starts here")
    _, end = STRICT_JSON.raw_decode(text, start)
    places, position = {}, skip_space(text, start + 1)
    while position < end - 1:
        key, position = STRICT_JSON.raw_decode(text, position)
        value = skip_space(text, skip_space(text, position) + 1)
        _, position = STRICT_JSON.raw_decode(text, value)
        places[key] = value, position
        position = skip_space(text, skip_space(text, position) + 1)
    return places, end


@lru_cache(maxsize=1024)
def _pattern(fixed: str, markers_may_be_cut: bool = False) -> str:
    """Return a regular expression for fixed text that allows any white space before each unit."""
    parts = []
    for unit in UNIT.findall(fixed):
        part = r"\d+" if unit.isdigit() else re.escape(unit).replace(ANY_NAME, _NAME)
        parts.append(rf"(?:{part}|\Z)" if markers_may_be_cut and MARKER.fullmatch(unit) else part)
    return "".join(rf"\s*+{part}" for part in parts)


def _skip_ending(fixed: str, text: str, position: int) -> int:
    # A closing marker may be the model's end token, which leaves no text.
    match = re.compile(_pattern(fixed, markers_may_be_cut=True)).match(text, position)
    if not match:
        raise ValueError("the call is not closed")
    return match.end()


def _read_raw(syntax: ArgumentSyntax, text: str, start: int) -> tuple[str, Span, int]:
    """Return an unquoted value, its place, and the position after its closing text."""
    closing = syntax.after_value.strip()
    end = text.index(closing, start)
    value = text[start:end]
    # A line break that the syntax itself puts around every value is no part of the value.
    value = value.removeprefix("\n") if syntax.before_value.endswith("\n") else value
    value = value.removesuffix("\n") if syntax.after_value.startswith("\n") else value
    if value.startswith("<![CDATA[") and value.endswith("]]>"):
        value = value.removeprefix("<![CDATA[").removesuffix("]]>")
    return value, trimmed(text, (start, end)), end + len(closing)


def _parsed(raw: str) -> Any:
    with suppress(ValueError):
        value, end = read_literal(raw.strip(), 0)
        if end == len(raw.strip()):
            return value
    return raw


def _takes_text(schema: Any) -> bool:
    if isinstance(schema, list):
        return any(map(_takes_text, schema))
    if not isinstance(schema, Mapping):
        return bool(schema == "string")
    choices = schema.get("enum", [schema.get("const")])
    lists_text = isinstance(choices, list) and all(isinstance(choice, str) for choice in choices)
    return lists_text or _takes_text([schema.get(key) for key in ("type", "anyOf", "oneOf")])
