"""Laying out an action for a reviewer: a line for each value, its records, and what differs."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from agentguard.messages import Action, ToolCall
from agentguard.reviews.mentions import RecordSummary, mentions_in

_MOST_LINES = 40
_MOST_COMPARED_WORDS = 600
_WORD = re.compile(r"\w+(?:[.@-]\w+)*|\s+|.", re.DOTALL)


class Line(NamedTuple):
    """A value, or one member of a list or an object, with the records of the ids in it."""

    html: Markup
    records: list[RecordSummary]
    is_member: bool
    differs: bool


class Argument(NamedTuple):
    """One argument of a call. `differs` says that a compared call has another value, or none."""

    name: str
    lines: list[Line]
    differs: bool


def counterparts(action: Action, index: int, others: Sequence[Action]) -> list[ToolCall]:
    """Return, from each other action that has one, the call that matches a call of `action`.

    The second call to a tool matches the other action's second call to the same tool.
    """
    name = action.tool_calls[index].name
    rank = sum(call.name == name for call in action.tool_calls[:index])
    alike = ([call for call in other.tool_calls if call.name == name] for other in others)
    return [calls[rank] for calls in alike if rank < len(calls)]


def arguments_of(
    call: ToolCall, records: Mapping[str, RecordSummary], compared: Sequence[ToolCall] = ()
) -> list[Argument]:
    """Return a call's arguments, with a mark on every part that one of `compared` lacks."""
    shown = []
    for name, value in call.arguments.items():
        rivals = [_parts(o.arguments[name]) if name in o.arguments else [] for o in compared]
        own, lines = _parts(value), []
        for at, (text, part) in enumerate(own):
            texts = [rival[at][0] if at < len(rival) else "" for rival in rivals]
            mentions = list(mentions_in(name, part))
            if isinstance(value, dict):  # A member's key in `records` depends on its whole object.
                ids = {mention.id for mention in mentions}
                mentions = [mention for mention in mentions_in(name, value) if mention.id in ids]
            found = {m.key: records[m.key] for m in mentions if m.key in records}
            is_member, differs = part is not value, any(other != text for other in texts)
            lines.append(Line(marked(text, texts), list(found.values()), is_member, differs))
        differs = any(
            name not in other.arguments or _written(other.arguments[name]) != _written(value)
            for other in compared
        )
        shown.append(Argument(name, lines, differs))
    return shown


def _written(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def _parts(value: Any) -> list[tuple[str, Any]]:
    """Split a value into its members, each with its JSON. The order of keys does not count."""
    if not isinstance(value, dict | list) or not 0 < len(value) <= _MOST_LINES:
        return [(_written(value), value)]
    if isinstance(value, dict):
        return [(f"{_written(key)}: {_written(value[key])}", value[key]) for key in sorted(value)]
    return [(_written(part), part) for part in value]


def marked(text: str, others: Sequence[str]) -> Markup:
    """Return a text as HTML, with <mark> around each word that one of the others does not have."""
    words, changed = _WORD.findall(text), set[int]()
    for other in set(others) - {text}:
        theirs = _WORD.findall(other)
        if max(len(words), len(theirs)) > _MOST_COMPARED_WORDS:  # Comparing takes quadratic time.
            return Markup("<mark>{}</mark>").format(text)
        for tag, start, end, *_ in SequenceMatcher(None, words, theirs, False).get_opcodes():
            changed.update(range(start, end) if tag != "equal" else ())
    parts = (
        f"<mark>{escape(w)}</mark>" if at in changed else escape(w) for at, w in enumerate(words)
    )
    return Markup("".join(parts).replace("</mark><mark>", ""))
