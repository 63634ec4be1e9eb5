"""Finding thoughts and tool calls in raw model text, with the place of every argument."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from agentguard.messages.action import STRICT_JSON, ToolCall
from agentguard.messages.extractors import Span, trimmed
from agentguard.messages.tools import Toolbox


class Written(NamedTuple):
    """A call, and where the text holds it."""

    call: ToolCall
    span: Span
    arguments: dict[str, Span]


class Markup(NamedTuple):
    start: int
    calls: list[Written]


THINK, END_THINK = "<think>", "</think>"

_OPENINGS = ("<tool_call>", "[TOOL_CALLS]", "<|python_tag|>", "<function=")
# The last is part of its call, so it is not consumed.
_OPENER = re.compile("|".join([*map(re.escape, _OPENINGS[:-1]), f"(?={_OPENINGS[-1]})"]))
_BARE_CALL = re.compile(r'\s*(?:\[\s*)?\{\s*(?:"type":\s*"function",\s*)?"name"\s*:\s*"([^"]*)"')
_ARGUMENTS_KEY = re.compile(r'\s*,\s*"(?:arguments|parameters)"')
_NAMED = re.compile(
    r"(?P<name>[\w.-]+)(?:\[CALL_ID\]\w+)?\[ARGS\]\s*|<function=(?P<tag>[^<>\n]+)>\s*"
)
_PARAMETER = re.compile(r"<parameter=([^<>\n]+)>\n?(.*?)\n?</parameter>\s*", re.DOTALL)
_ANY_NAME = re.compile(r'(?:"name"\s*:\s*"|<function=)([\w.-]+)|([\w.-]{1,128})\[ARGS\]')
_SPARE_MENTIONS = 8
_BETWEEN = re.compile(r"[\s,:;]*")


def thought_end(text: str) -> int:
    """Where the visible reply begins, after any leading think block."""
    if not text.lstrip().startswith(THINK):
        return 0
    end = text.find(END_THINK)
    return len(text) if end < 0 else end + len(END_THINK)


def certain_words(text: str) -> str:
    """The part of an unfinished text that is sure to be words, and neither thought nor call."""
    body = text[thought_end(text) :].lstrip()
    if body.startswith(("{", "[")) or THINK.startswith(body):
        return ""
    if opener := _OPENER.search(body):
        return body[: opener.start()].rstrip()
    starts = range(max(0, len(body) - max(map(len, _OPENINGS))), len(body))
    undecided = (at for at in starts if any(o.startswith(body[at:]) for o in _OPENINGS))
    return body[: next(undecided, None)].rstrip()


def has_words(text: str) -> bool:
    return bool(text.replace(THINK, "").replace(END_THINK, "").strip())


def find_calls(text: str, begin: int, toolbox: Toolbox) -> Markup | None:
    """Read Hermes, Qwen, Llama and Mistral calls. A broken one is kept, as `unparsed`."""
    bare = _BARE_CALL.match(text, begin)
    if bare and (bare[1] in toolbox.schemas or _ARGUMENTS_KEY.match(text, bare.end())):
        start = position = begin
    elif opener := _OPENER.search(text, begin):
        start, position = opener.span()
    else:
        return None
    calls: list[Written] = []
    while True:
        try:
            position = _read_block(text, position, toolbox, calls)
        except (ValueError, RecursionError):
            rest = text[position:]
            name = _ANY_NAME.search(rest[:1000])
            broken = ToolCall.broken((name[1] or name[2]) if name else "unknown", rest)
            return Markup(start, [*calls, Written(broken, (position, len(text)), {})])
        opener = _OPENER.search(text, position)
        if not opener:
            return Markup(start, calls)
        position = opener.end()


def locate_calls(text: str, begin: int, calls: Sequence[ToolCall]) -> Markup | None:
    """Find calls that someone else parsed, in any format, by searching for names and values."""
    # From the last mention backwards, since a thought may name the tool before the call does.
    end = len(text)
    for _ in range(len(calls) + _SPARE_MENTIONS):
        end = text.rfind(calls[0].name, begin, end)
        if end < 0:
            break
        if markup := _locate_from(text, end, calls):
            return markup
    return None


def _locate_from(text: str, start: int, calls: Sequence[ToolCall]) -> Markup | None:
    position, found = start, []
    for call in calls:
        first = position = text.find(call.name, position)
        if first < 0:
            return None
        position += len(call.name)
        places = {}
        for name, value in call.arguments.items():
            if (named := text.find(name, position)) < 0:
                return None
            after_name = named + len(name)
            spellings = (json.dumps(value, ensure_ascii=False), str(value))
            hits = [(at, at + len(s)) for s in spellings if (at := text.find(s, after_name)) >= 0]
            if not hits:
                return None
            places[name] = min(hits)
            position = places[name][1]
        found.append(Written(call, (first, position), places))
    return Markup(start, found)


def _read_block(text: str, position: int, toolbox: Toolbox, calls: list[Written]) -> int:
    position = _skip(text, position)
    if named := _NAMED.match(text, position):
        name = named["name"] or named["tag"]
        if text.startswith("{", named.end()):
            places, end = _members(text, named.end())
            call = ToolCall.from_json(name, text[named.end() : end])
        else:
            call, places, end = _read_tagged(text, named.end(), name, toolbox)
        calls.append(Written(call, (position, end), places))
        return end
    listed = text.startswith("[", position)
    if listed:
        position = _skip(text, position + 1)
    before = len(calls)
    while text.startswith("{", position):
        calls.append(_read_object(text, position))
        position = _skip(text, calls[-1].span[1])
    # An empty list is how some models decline to call anything.
    if not (text.startswith("]", position) if listed else len(calls) > before):
        raise ValueError("no complete call")
    return position


def _read_object(text: str, start: int) -> Written:
    members, end = _members(text, start)
    name = json.loads(text[slice(*members.pop("name", (0, 0)))])
    place = members.pop("arguments", None) or members.pop("parameters", None)
    # Other members are usually arguments outside their object, which must not vanish.
    if not isinstance(name, str) or not name.isprintable() or members.keys() - {"type", "id"}:
        raise ValueError("not a call")
    if place is None:
        return Written(ToolCall(name=name), (start, end), {})
    written = text[slice(*place)]
    if written.startswith("{"):
        return Written(ToolCall.from_json(name, written), (start, end), _members(text, place[0])[0])
    call = ToolCall.from_json(name, json.loads(written))
    return Written(call, (start, end), dict.fromkeys(call.arguments, place))


def _read_tagged(
    text: str, position: int, name: str, toolbox: Toolbox
) -> tuple[ToolCall, dict[str, Span], int]:
    arguments: dict[str, Any] = {}
    places = {}
    while (parameter := _PARAMETER.match(text, position)) and parameter[1] not in arguments:
        key, value = parameter.groups()
        arguments[key] = _typed(value, toolbox.argument_schema(name, key))
        places[key], position = trimmed(text, parameter.span(2)), parameter.end()
    if not text.startswith("</function>", position):
        raise ValueError("no complete call")
    return ToolCall.from_json(name, arguments), places, position


def _typed(value: str, schema: Any) -> Any:
    """Tagged values have no quotes, so only the schema tells 7 from "7"."""
    if _takes_text(schema):
        return value
    try:
        return STRICT_JSON.decode(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return value


def _takes_text(schema: Any) -> bool:
    if isinstance(schema, list):
        return any(map(_takes_text, schema))
    if not isinstance(schema, Mapping):
        return bool(schema == "string")
    choices = schema.get("enum", [schema.get("const")])
    lists_text = isinstance(choices, list) and all(isinstance(choice, str) for choice in choices)
    return lists_text or _takes_text([schema.get(key) for key in ("type", "anyOf", "oneOf")])


def _members(text: str, start: int) -> tuple[dict[str, Span], int]:
    """The place of each value of the JSON object at `start`, and where the object ends."""
    _, end = STRICT_JSON.raw_decode(text, start)
    return dict(_scan_members(text, start + 1, end - 1)), end


def _scan_members(text: str, position: int, end: int) -> Iterator[tuple[str, Span]]:
    while (position := _skip(text, position)) < end:
        key, position = STRICT_JSON.raw_decode(text, position)
        start = _skip(text, position)
        _, position = STRICT_JSON.raw_decode(text, start)
        yield key, (start, position)


def _skip(text: str, position: int) -> int:
    match = _BETWEEN.match(text, position)
    return match.end() if match else position
