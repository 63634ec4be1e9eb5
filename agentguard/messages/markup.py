"""Finding the thought, the words and the tool calls in the raw text that a model wrote."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from agentguard.messages.action import ToolCall
from agentguard.messages.extractors import Span
from agentguard.messages.literals import skip_space
from agentguard.messages.syntax import (
    DEFAULT_SYNTAX,
    END_THINK,
    MARKER,
    THINK,
    ArgumentSyntax,
    CallSyntax,
    ReplySyntax,
    WrittenCall,
    json_members,
)
from agentguard.messages.tools import Toolbox

CALL_MARKER = re.compile(
    r"<(?!/)(?![^<>\s]*end)(?!\w+\|>)[^<>\s]{0,16}(?:tool|function)[_\u2581]?call[^<>\s]{0,16}>"
    r"|\[TOOL_CALLS\]|<\|python_tag\|>|(?=<function=)"
)
"""A marker that opens calls, such as `<tool_call>` or `<|tool_call_start|>`, but no closing one."""

# What any model may write after a call marker, besides JSON. A back end that has the model's chat
# template adds the model's own syntax, so a new family of models needs no entry here.
_COMMON_SYNTAXES = (
    CallSyntax("", "[ARGS]"),
    CallSyntax("<function=", ">"),
    CallSyntax(
        "<function=",
        ">",
        "</function>",
        arguments=ArgumentSyntax("<parameter=", "<parameter=", ">\n", "\n</parameter>"),
    ),
    CallSyntax("[", "(", ")", ",", "]", ArgumentSyntax("", ",", "=")),
)
_BARE_CALL = re.compile(r'\s*(?:\[\s*)?\{\s*(?:"type":\s*"function",\s*)?"name"\s*:\s*"([^"]*)"')
_THEN_ARGUMENTS = re.compile(r'\s*,\s*"(?:arguments|parameters)"')
_ARGUMENTS_KEY = re.compile(
    r"""["'](?:arguments|parameters|args|(?:action_|tool_)?input)["']\s*+:"""
    r"""(?!\s*\{\s*"(?:type":\s*"object|properties)")"""  # That would be a tool's definition.
)
_NAME_KEY = re.compile(r"""["'](?:\w*name|tool|function|action)["']\s*:\s*["']([\w.-]+)["']""")
_NAME_IN_MARKUP = re.compile(r"""(?:\bto=|<[^<>\n]{0,24}(?:invoke|function) name=["'])([\w.-]+)""")
_WHOLE_TEXT_AS_CODE = re.compile(r"(?:```\w*\s|[`\[])*+([\w.-]+)\(.*\)[\s`\]]*", re.DOTALL)
_LINE_OF_CODE = re.compile(
    r"""^[ \t`\[]{0,8}([\w.-]{1,128}+)(?:\(|\(?\s*+\{)\s*+["']?(\w+)["']?\s*+[=:]""", re.MULTILINE
)
_ANY_NAME = re.compile(r'(?:"name"\s*:\s*"|<function=)([\w.-]+)|([\w.-]{1,128})\[ARGS\]')
_WORD = re.compile(r"[\w-]+")
_SEPARATORS = re.compile(r"[\s,:;]*")
_BRACKET = re.compile(r"[<\[]")
_LONGEST_OPENING = 64
_SPARE_MENTIONS = 8


class Markup(NamedTuple):
    """The tool calls in a text. `start` is where the markup of the first call begins."""

    start: int
    calls: list[WrittenCall]


def thought_end(text: str, syntax: ReplySyntax = DEFAULT_SYNTAX) -> int:
    """Return where the leading thought ends: 0 if there is none, `len(text)` if it is unclosed."""
    for start, end in ((syntax.thought_start, syntax.thought_end), (THINK, END_THINK)):
        if text.startswith(start, skip_space(text, 0)):
            found = text.find(end)
            return len(text) if found < 0 else found + len(end)
    return 0


def words_span(text: str, begin: int, end: int, syntax: ReplySyntax) -> Span:
    """Return the place of the words for the user, which lie between `begin` and `end`."""
    if not syntax.words_start:
        return begin, end
    if (start := text.find(syntax.words_start, begin, end)) >= 0:
        begin = start + len(syntax.words_start)
    elif end < len(text) and MARKER.search(text, begin, end):
        return end, end  # This is the header of the call that follows.
    closed = text.find(syntax.words_end, begin, end) if syntax.words_end else -1
    return begin, end if closed < 0 else closed


def visible_text(text: str, syntax: ReplySyntax = DEFAULT_SYNTAX) -> str:
    """Return the text without its thought, and without the markers around its words."""
    return text[slice(*words_span(text, thought_end(text, syntax), len(text), syntax))]


def certain_words(text: str, syntax: ReplySyntax = DEFAULT_SYNTAX) -> str:
    """Return the words of an unfinished text that cannot turn out to be a thought or a call."""
    if syntax.words_start:
        if syntax.words_start not in text:
            return ""
    elif syntax.calls and not syntax.calls.opening.startswith(("<", "[", "{")):
        return ""  # This model's calls begin like ordinary words.
    words = visible_text(text, syntax).lstrip()
    if words.startswith(("{", "[")):
        return ""
    starts = [
        CALL_MARKER.search(words),
        _own_opening(words, 0, syntax),
        _BRACKET.search(words, max(0, len(words) - _LONGEST_OPENING)),
    ]
    return words[: min((start.start() for start in starts if start), default=None)].rstrip()


def has_words(text: str, syntax: ReplySyntax = DEFAULT_SYNTAX) -> bool:
    """Return whether the text holds more than white space and the markers of an empty thought."""
    for marker in (syntax.thought_start, syntax.thought_end, syntax.words_start, THINK, END_THINK):
        text = text.replace(marker, "")
    return bool(text.strip())


def find_calls(
    text: str, begin: int, toolbox: Toolbox, syntax: ReplySyntax = DEFAULT_SYNTAX
) -> Markup | None:
    """Read the tool calls after `begin`, in the model's own syntax or in a common one.

    Returns None if nothing opens a call. A call that is opened but cannot be read is returned with
    its text in `unparsed`, so that the guard holds it.
    """
    calls: list[WrittenCall] = []
    start, position = None, begin
    bare = _BARE_CALL.match(text, begin)
    if bare and bare[1] not in toolbox.schemas and not _THEN_ARGUMENTS.match(text, bare.end()):
        bare = None
    marker, own = CALL_MARKER.search(text, position), _own_opening(text, position, syntax)
    while True:
        if own and own.re.groups and not syntax.words_start and own["name"] not in toolbox.schemas:
            own = None  # No marker and no known tool: this is ordinary JSON or prose.
        openings = [found.start() for found in (bare, marker, own) if found]
        if not openings:
            return None if start is None else Markup(start, calls)
        opening, block = min(openings), None
        start = opening if start is None else start
        position = marker.end() if marker and marker.start() == opening else opening
        with suppress(ValueError, RecursionError):
            block = _read_common(text, position, toolbox)
        if block is None and syntax.calls:
            with suppress(ValueError, RecursionError):
                block = syntax.calls.read(text, skip_space(text, opening), toolbox)
        if block is None:
            rest = text[position:]
            broken = ToolCall.broken(_likely_name(rest[:1000], toolbox), rest)
            return Markup(start, [*calls, WrittenCall(broken, (position, len(text)), {})])
        calls += block[0]
        position, bare = block[1], None
        # Repeat a search only if its match is now behind us, so the text is scanned once.
        if marker and marker.start() < position:
            marker = CALL_MARKER.search(text, position)
        if own and own.start() < position:
            own = _own_opening(text, position, syntax)


def resembles_call(text: str, toolbox: Toolbox) -> bool:
    """Return whether text in which no call was read still looks like a call to one of the tools.

    Examples are a JSON call inside a code fence, and `refund(order="A")` on a line of its own.
    Prose that only mentions a tool does not count.
    """
    names = _NAME_IN_MARKUP.findall(text)
    if code := _WHOLE_TEXT_AS_CODE.fullmatch(text):
        names.append(code[1])
    # A reply may quote code, so a line counts only if it also names one of the tool's arguments.
    for name, key in _LINE_OF_CODE.findall(text):
        if toolbox.argument_schema(name, key) or toolbox.argument_schema(_unqualified(name), key):
            names.append(name)
    if _ARGUMENTS_KEY.search(text):
        names += _NAME_KEY.findall(text)
    for marker in CALL_MARKER.finditer(text):
        names += _WORD.findall(text, marker.end(), marker.end() + 100)
    return any(toolbox.schemas.keys() & {name, _unqualified(name)} for name in names)


def _unqualified(name: str) -> str:
    """Return a name without a namespace such as `functions.`."""
    return name.rpartition(".")[2]


def locate_calls(text: str, begin: int, calls: Sequence[ToolCall]) -> Markup | None:
    """Find the place of calls that a provider has parsed, by searching for names and values."""
    # Search from the last mention backwards, since a thought may name the tool before the call.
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
        found.append(WrittenCall(call, (first, position), places))
    return Markup(start, found)


def _own_opening(text: str, position: int, syntax: ReplySyntax) -> re.Match[str] | None:
    """Find where the next call in the model's own syntax begins, even if the call is broken."""
    calls = syntax.calls
    if calls is None:
        return None
    if marker := MARKER.match(calls.opening):
        return re.compile(re.escape(marker[0])).search(text, position)
    if calls.opening.startswith("<"):
        return re.compile(re.escape(calls.opening[:_LONGEST_OPENING])).search(text, position)
    # An opening such as `[` is also ordinary text. It counts only with a name after it, and only
    # at the start, unless the model marks its words and so keeps them apart from its calls.
    head = calls.head(calls.opening)
    return (head.search if syntax.words_start else head.match)(text, skip_space(text, position))


def _likely_name(broken: str, toolbox: Toolbox) -> str:
    if named := _ANY_NAME.search(broken):
        return named[1] or named[2]
    return next((word for word in _WORD.findall(broken) if word in toolbox.schemas), "unknown")


def _read_common(text: str, position: int, toolbox: Toolbox) -> tuple[list[WrittenCall], int]:
    """Read calls in a common syntax, or as JSON objects that may stand in a list."""
    position = _skip_separators(text, position)
    for syntax in _COMMON_SYNTAXES:
        with suppress(ValueError):
            return syntax.read(text, position, toolbox)
    is_list = text.startswith("[", position)
    position = _skip_separators(text, position + is_list)
    calls = []
    while text.startswith("{", position):
        calls.append(_read_object(text, position))
        position = _skip_separators(text, calls[-1].span[1])
    # An empty list is how some models decline to call anything.
    if not (text.startswith("]", position) if is_list else calls):
        raise ValueError("no complete call")
    return calls, position


def _read_object(text: str, start: int) -> WrittenCall:
    members, end = json_members(text, start)
    name = json.loads(text[slice(*members.pop("name", (0, 0)))])
    place = members.pop("arguments", None) or members.pop("parameters", None)
    # Any other member is usually an argument outside its object, and must not be dropped silently.
    if not isinstance(name, str) or not name.isprintable() or members.keys() - {"type", "id"}:
        raise ValueError("not a call")
    if place is None:
        return WrittenCall(ToolCall(name=name), (start, end), {})
    written = text[slice(*place)]
    if written.startswith("{"):
        places, _ = json_members(text, place[0])
        return WrittenCall(ToolCall.from_json(name, written), (start, end), places)
    call = ToolCall.from_json(name, json.loads(written))
    return WrittenCall(call, (start, end), dict.fromkeys(call.arguments, place))


def _skip_separators(text: str, position: int) -> int:
    match = _SEPARATORS.match(text, position)
    return match.end() if match else position
