"""Reducing a conversation to its request: what the user wanted, whoever and wherever they were.

"Hi! I'm Mia Kim. Please cancel order #W123 to Boston. Thanks!" becomes "Please cancel order to."
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

from agentguard.analysis.goals.words import (
    EMPTY_WORDS,
    FUNCTION_WORDS,
    clauses,
    is_word,
    reads_as_english,
    segments,
)
from agentguard.analysis.hand_offs import is_hand_off
from agentguard.messages import Json, text_of
from agentguard.messages.action import values_in
from agentguard.traces.conversation import plain
from agentguard.traces.dialects import calls_of

_LONGEST = 600
_MOST_READ = 20
"""Only this many of the user's messages, and of the tool calls, are searched for values."""
_LONGEST_VALUE = 80
_ADDRESS_OR_ID = re.compile(
    r"(?a)(?<![\w.+-])[\w.+-]+@[\w.-]+\w|https?://[!-~]+|\b[A-Z]{1,5}-\d{3,}\b"
)
_QUOTED = re.compile(r"""(\b(?:called|titled|named|saying) )?(?<!\w)['"“](.{2,300}?)['"”](?!\w)""")
_INTRODUCTION = re.compile(
    r"\b(?:(?i:my (?:\w+ )?name is|my name's) [\w-]+|(?i:i am|i'm|this is|it's)(?= [A-Z][a-z]))"
    r"(?: [A-Z][a-z][\w-]*)*"
)
_ASKS_FOR_A_NAME = re.compile(r"\byour (\w+ )?name\b", re.I)
_NAMING_ARGUMENT = re.compile(
    r"name|mail|user|customer|recipient|city|country|location|address|origin|destination", re.I
)
_PERSON = re.compile(r"^name$|(first|last|full|user|customer|doctor|host|guest)_?name", re.I)
_BEFORE_A_PLACE = frozenset(("to", "from", "in", "at", "near", "on", "since"))
_NAME_PARTS = re.compile(r"[^\W\d_]{2,}")
_VALUE = re.compile(r"\d.*\d|_\d|^\d$")
_LEFT_OVER = re.compile(r"(?<!\S)(?:(?:[!-/:-@]+|'s)(?!\S)|-)")


class Request(NamedTuple):
    """What a conversation says about its goal."""

    text: str
    """What the user wrote, without values, names and pleasantries. Empty if nothing is left."""
    tools: tuple[str, ...] = ()
    """The tools that were called and the arguments that they got: "refund", "refund(order)"."""
    people: tuple[str, ...] = ()
    """The names of people that the tools were given, in lower case."""


def request_of(messages: Sequence[Json]) -> Request:
    """Return the request that a conversation makes."""
    calls = [call["function"] for message in messages for call in calls_of(message)]
    # A hand-off shows how the agent fared, and not what the user wanted.
    calls = [call for call in calls if not is_hand_off(call["name"])]
    tools, given = {call["name"] for call in calls}, list[tuple[str, str]]()
    for call in calls[:_MOST_READ]:
        arguments = _parsed(call["arguments"])
        tools.update(f"{call['name']}({name})" for name, value in arguments.items() if value)
        given += [(n, v.strip('"').lower()) for n, v in values_in(arguments) if isinstance(v, str)]
    values, text = _Values(given), ""
    for turn in _turns(messages)[:_MOST_READ]:
        if kept := " ".join(values.without(turn).split()):
            text += (". " if text[-1:].isalnum() else " ") + kept
        if len(text) > _LONGEST:
            break
    # If the user's words say nothing, the tools may still tell what was wanted.
    text = text.strip() or " ".join(dict.fromkeys(tool_words(call["name"]) for call in calls))
    tidy = " ".join(plain(text).split())[:_LONGEST]
    return Request(tidy, _shared(tools), _shared(values.people))


def _shared(names: set[str]) -> tuple[str, ...]:
    """Return names in a form that takes little memory, however many conversations repeat them."""
    return tuple(sorted(sys.intern(plain(name)) for name in names))


def tool_words(name: str) -> str:
    """Spell a tool's name as words: "crm.updateCustomer" gives "update customer"."""
    own = re.split(r"[./]|__", name)[-1]
    return re.sub(r"[_\s-]+|(?<=[a-z])(?=[A-Z])", " ", own).strip().lower()


def _turns(messages: Sequence[Json]) -> list[str]:
    """Return the user's messages, except those that only answer "What is your name?"."""
    turns, question = [], ""
    for message in messages:
        if message["role"] == "assistant":
            question = text_of(message)[-200:]
        elif message["role"] == "user":
            turn = plain(text_of(message)[: 2 * _LONGEST]).replace("\u2019", "'")
            if len(turn.split()) > 2 or not _ASKS_FOR_A_NAME.search(question):
                turns.append(turn)
    return turns


def _parsed(arguments: str) -> Json:
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


class _Values:
    """The values that one conversation passed to tools, which show what to leave out of it."""

    def __init__(self, given: Sequence[tuple[str, str]]) -> None:
        self._passed = "\n".join(value for _, value in given)
        short = (value for _, value in given if len(value) <= _LONGEST_VALUE)
        self._passed_words = set(re.findall(r"[^\W_]+", " ".join(short)))
        self._names: set[str] = set()
        self.people: set[str] = set()
        for name, value in set(given):
            if len(value) <= _LONGEST_VALUE and ("@" in value or _NAMING_ARGUMENT.search(name)):
                # "mia.kim@example.com" shows that "mia" is a name, in any letter case.
                parts = _NAME_PARTS.findall(value.partition("@")[0])
                self._names.update([value, *parts] if len(parts) <= 3 else ())
                self.people.update(parts if "@" in value or _PERSON.search(name) else ())
        self._names -= FUNCTION_WORDS

    def without(self, turn: str) -> str:
        """Return a user's message without its values, names and pleasantries."""
        turn = _INTRODUCTION.sub("", _ADDRESS_OR_ID.sub("", _QUOTED.sub(self._unquoted, turn)))
        return "".join(map(self._clause, clauses(turn)))

    def _unquoted(self, match: re.Match[str]) -> str:
        # Other quotations stay, because a quoted error message may be the whole request.
        return "" if match[1] or match[2].lower() in self._passed else match[0]

    def _clause(self, clause: str) -> str:
        parts, previous, is_in_a_place = [], "", False
        found = segments(clause)
        is_english = reads_as_english([part.lower() for part in found])
        for part in found:
            word = part.lower().removesuffix("'s")
            if word in self._names or (not part.isalpha() and _VALUE.search(part)):
                continue
            if is_word(part):
                # A capital inside an English sentence marks a name. "Apple Pay" may be the goal, so
                # a name goes only if a tool got it, or if it reads as a place: "to New York".
                is_name = is_english and previous and part[0].isupper()
                is_name = is_name and word not in FUNCTION_WORDS and not clause.isupper()
                is_in_a_place = bool(is_name and (is_in_a_place or previous in _BEFORE_A_PLACE))
                previous = part
                if is_name and (word in self._passed_words or (is_in_a_place and part.istitle())):
                    continue
            parts.append(part)
        if EMPTY_WORDS.issuperset(part.lower() for part in parts if is_word(part)):
            return ""
        text = "".join(parts).rstrip()
        end = text[-1] if text[-1] in ".,;:!?" else ""
        return " " + _LEFT_OVER.sub("", text.removesuffix(end)).rstrip() + end
