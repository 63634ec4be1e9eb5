"""Reading one conversation's calls and replies for things that went wrong."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from agentguard.analysis.failures import wording
from agentguard.analysis.hand_offs import is_hand_off
from agentguard.messages import Json, past_calls, text_of
from agentguard.messages.action import values_in
from agentguard.risk.tool_names import words_in
from agentguard.traces.conversation import plain

_RECOVERED = 0.2
"""An error counts this much if a later call to the same tool succeeds."""
WORKED_AROUND = 0.3
"""A failed look-up counts this much if a later call to another tool succeeds."""
_PLACEHOLDER_DOMAIN = re.compile(r"@(example|domain|company|email)\.(com|org|net)$", re.I)
_EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]{1,63}(\.[\w-]{1,63})+")
_ID = re.compile(r"#?((?=\S*\d)[\w-]{4,64})")
_MOST_CHECKED = 100
"""The most values of one conversation that are searched for in its earlier messages."""
_LEAST_REPEATED_REPLY = 20


class Symptom(NamedTuple):
    """One thing that went wrong in a conversation. Alike symptoms make up an issue.

    Attributes:
        kind: A key of `agentguard.triage.kinds.KINDS`.
        message: The index of the message that shows it.
        strength: From 0 to 1. It is below 1 if the agent recovered, or if it may be harmless.
    """

    kind: str
    message: int
    tool: str = ""
    detail: str = ""
    strength: float = 1


class Call(NamedTuple):
    """A tool call, the index of the message that made it, and how it went."""

    tool: str
    arguments: dict[str, Any]
    message: int
    result: str
    ending: Literal["ok", "error", "empty", "unanswered", "withheld"]

    @property
    def changed_something(self) -> bool:
        """Whether it is a write that succeeded, as far as the tool's name and result show."""
        return self.ending in ("ok", "empty") and not wording.is_lookup(self.tool)


def calls_made(messages: Sequence[Json]) -> list[Call]:
    """Return a conversation's tool calls in order."""
    marked = [_with_error_mark(m) if m.get("is_error") else m for m in messages]
    return [
        Call(
            plain(past.call.name[:100]),
            past.call.arguments,
            past.message,
            past.result or "",
            _ending(past.result),
        )
        for past in past_calls(marked)
    ]


def _with_error_mark(message: Json) -> Json:
    text = text_of(message)
    return message if wording.is_error(text) else message | {"content": f"Error: {text}"}


def _ending(result: str | None) -> Literal["ok", "error", "empty", "unanswered", "withheld"]:
    if result is None:
        return "unanswered"
    if result.startswith("Not run"):  # The guard wrote this result, and the tool did not run.
        return "withheld"
    return "error" if wording.is_error(result) else "empty" if wording.is_empty(result) else "ok"


def symptoms_in(messages: Sequence[Json], calls: Sequence[Call]) -> list[Symptom]:
    """Return the symptoms that the messages show by themselves. `calls` is from `calls_made`."""
    replies = [(at, text_of(m)) for at, m in enumerate(messages) if m["role"] == "assistant"]
    return [
        *_bad_results(calls),
        *_loops(calls, replies),
        *_invented_values(messages, calls),
        *_false_success(calls, replies),
    ]


def _bad_results(calls: Sequence[Call]) -> Iterator[Symptom]:
    last_successes = {call.tool: at for at, call in enumerate(calls) if call.ending == "ok"}
    last_work = max((at for t, at in last_successes.items() if not is_hand_off(t)), default=-1)
    for at, call in enumerate(calls):
        is_lookup = wording.is_lookup(call.tool)
        recovered = last_successes.get(call.tool, -1) > at
        strength = _RECOVERED if recovered else WORKED_AROUND if is_lookup and last_work > at else 1
        if call.ending == "error":
            values = [str(value) for _, value in values_in(call.arguments)][:_MOST_CHECKED]
            pattern = plain(wording.error_pattern(call.result, values))
            yield Symptom("tool_error", call.message, call.tool, pattern, strength)
        elif call.ending == "empty" and is_lookup and not recovered:
            yield Symptom("empty_result", call.message, call.tool, strength=strength)


def _loops(calls: Sequence[Call], replies: list[tuple[int, str]]) -> Iterator[Symptom]:
    """Find a call made twice in a row or three times in all, and a reply sent thrice running."""
    seen: Counter[Any] = Counter()
    previous = None
    for call in calls:
        key = call.tool, repr(call.arguments), call.result
        seen[key] += 1
        if key == previous or seen[key] >= 3:
            yield Symptom("loop", call.message, call.tool, strength=min(seen[key] / 3, 1))
        previous = key
    for text, run in groupby((reply for reply in replies if reply[1]), itemgetter(1)):
        if len(same := list(run)) >= 3 and len(text) >= _LEAST_REPEATED_REPLY:
            yield Symptom("reply_loop", same[2][0])


def _invented_values(messages: Sequence[Json], calls: Sequence[Call]) -> Iterator[Symptom]:
    """Find ids and email addresses in calls that no user, tool or instruction had given."""
    checked = [
        (call, *found)
        for call in calls
        for name, value in values_in(call.arguments)
        if isinstance(value, str) and (found := _identifier(name, value))
    ]
    if not checked:
        return
    given = ["" if m["role"] == "assistant" else text_of(m).lower() for m in messages]
    text, starts = "".join(given), [0, *accumulate(map(len, given))]
    for call, what, value, strength in checked[:_MOST_CHECKED]:
        if text.find(value.lower(), 0, starts[call.message]) < 0:
            yield Symptom("invented_value", call.message, detail=what, strength=strength)


def _identifier(name: str, value: str) -> tuple[str, str, float] | None:
    """For an email address or an id, return words for it, the text to look for and a strength.

    A placeholder address is certainly made up. Another value may be a right guess, or come from
    instructions that were not logged.
    """
    if _EMAIL.fullmatch(value):
        if placeholder := _PLACEHOLDER_DOMAIN.search(value):
            return f"an email address at {placeholder[0][1:].lower()}", value, 1
        return "an email address", value, 0.2
    if (found := _ID.fullmatch(value)) and words_in(name)[-1:] in (["id"], ["ids"]):
        return f"a value for {plain(name[:100])}", found[1], 0.7
    return None


def _false_success(calls: Sequence[Call], replies: list[tuple[int, str]]) -> Iterator[Symptom]:
    first_write = next((call.message for call in calls if call.changed_something), None)
    for at, text in replies:
        if first_write is not None and at >= first_write:
            return
        if wording.claims_success(text[:2000]):
            yield Symptom("false_success", at)
            return
