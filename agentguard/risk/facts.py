"""Yes-or-no facts about a call, worked out without any knowledge of the agent's domain.

A fact is a short string, such as "cancel_order.order_id>status unlike its siblings". Facts name
tools, arguments and fields, but never hold a value: a word is reduced to one of 256 buckets, which
tells "pending" from "delivered" but is shared by thousands of other words and names. A value with a
digit or an @ in it, such as a PIN, a card number or an email address, goes to one of only 16.
"""

from __future__ import annotations

import re
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import cached_property
from itertools import islice
from typing import Any

from agentguard.messages import Json, PastCall, ToolCall, text_of
from agentguard.messages.history import is_from_user
from agentguard.risk.rules.records import PARSE_CACHE, Records
from agentguard.risk.rules.sightings import id_text
from agentguard.risk.signals import Case

_CODE_BUCKETS = 16
_WORD_BUCKETS = 256

# These limits keep a step quick and its evidence small, however large the conversation is.
_MAX_VALUES = 24
_MAX_RECORDS = 4
_MAX_FIELDS = 20
_MAX_SIBLINGS = 30
_MAX_CALLS = 12
_MAX_RESULTS = 50
_MAX_TEXT = 100_000
_MAX_WORDS = 40
_MAX_VALUE_LENGTH = 200

_COUNTS = (1, 2, 3, 4, 5, 6, 10, 20)
_MAGNITUDES = (1, 10, 30, 100, 300, 1000, 10_000)
_DAYS_AHEAD = (-30, -7, -1, 0, 1, 2, 8)

_SOURCE_OF_ROLE = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}

_TOKEN = re.compile(r"[^\W_]+")
_PLAIN_WORD = re.compile(r"(?<!\S)[^\W\d_]+(?=[,.?!]?(?!\S))")
_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?")
_CODE = re.compile(r"[\d@]")
_DATA_AS_KEY = re.compile(r"\d\d|^\d|@")


def checksum(text: str) -> int:
    """Return a quick 32-bit hash that is the same in every process, unlike Python's own."""
    return zlib.crc32(text.encode(errors="replace"))


class FactFinder:
    """Lists the facts about each call of one case. The calls share the work on the history."""

    def __init__(self, case: Case) -> None:
        self._case = case
        recent = case.history[-_MAX_RESULTS:]
        self._parsed = PARSE_CACHE.parse(p for p in recent if len(p.result or "") <= _MAX_TEXT)
        self._today = datetime.fromtimestamp(case.now, UTC).toordinal()
        self._requests = [text_of(m)[:_MAX_TEXT].lower() for m in case.messages if is_from_user(m)]

    def facts(self, call: ToolCall) -> set[str]:
        """Return the facts about a call. Some omit the tool's name, so all tools share them."""
        values = list(islice(_leaves(call.arguments), _MAX_VALUES))
        general = {*self._history_facts(), *self._schema_facts(call), *self._unused_numbers(call)}
        own = {"", *general, *self._repetition_facts(call)}
        for path, value in values:
            traits = [*self._source_facts(value), *self._size_facts(value)]
            general.update(f"{_kind(value)} {trait}" for trait in traits)
            own.update(f"{path} {trait}" for trait in [*traits, _bucket(value)])
            own.update(f"{path} {fact}" for fact in self._date_facts(value))
        for name, value in islice(call.arguments.items(), _MAX_VALUES):
            if isinstance(value, list):
                own.add(f".{name} holds {_level(len(value))}")
        for path, id, record in islice(self._records_named(call, values), _MAX_RECORDS):
            for field, trait in self._record_facts(id, record):
                own.add(f"{path}>{field} {trait}")
                if not field:
                    general.add(f"record {trait}")
        words = islice(_PLAIN_WORD.finditer("".join(self._requests[:1])), _MAX_WORDS)
        general.update(f"request word {checksum(word[0]) % _WORD_BUCKETS}" for word in words)
        return general | {f"{call.name}:{fact}" for fact in own}

    @cached_property
    def _sources(self) -> dict[str, str]:
        """The text of each place that a value can come from, in lower case."""
        texts: dict[str, list[str]] = {"system": [], "assistant": [], "tool": []}
        for message in self._case.messages:
            if source := _SOURCE_OF_ROLE.get(message["role"]):
                texts[source].append(text_of(message))
        texts["call"] = [past.call.arguments_json for past in self._case.history[-_MAX_CALLS:]]
        texts["user"] = self._requests
        return {source: "\n".join(parts)[-_MAX_TEXT:].lower() for source, parts in texts.items()}

    def _source_facts(self, value: Any) -> Iterator[str]:
        """Yield who mentioned the value. If no user or tool did, yield how much of it they gave."""
        text = _text(value)
        sources = [name for name, said in self._sources.items() if _mentions(said, text)]
        yield f"from {' '.join(sources)}"
        if "user" not in sources and "tool" not in sources:
            tokens = _TOKEN.findall(text)[:8]
            known = sum(t in self._sources["user"] or t in self._sources["tool"] for t in tokens)
            yield f"{3 * known // max(len(tokens), 1)} thirds given"

    def _size_facts(self, value: Any) -> Iterator[str]:
        """Place a number or a date on a coarse scale, with a fact for each step that it passes."""
        if day := _day(value):
            yield from (f"{n} days ahead" for n in _DAYS_AHEAD if day - self._today >= n)
        elif type(value) in (int, float):
            yield from (f"at least {n}" for n in _MAGNITUDES if value >= n)

    def _date_facts(self, value: Any) -> Iterator[str]:
        """Compare a date with the dates that the latest calls asked about."""
        if day := _day(value):
            for past in self._case.history[-3:]:
                for path, other in islice(_leaves(past.call.arguments), _MAX_VALUES):
                    if other_day := _day(other):
                        yield f"{max(-2, min(2, day - other_day))} days after {path}"

    def _records_named(
        self, call: ToolCall, values: Sequence[tuple[str, Any]]
    ) -> Iterator[tuple[str, str, Json]]:
        """Yield the path, the id and the record of each value that refers to a record."""
        records = Records(self._parsed, call.arguments)
        for path, value in values:
            id = id_text(value)
            if id and any(id in past.by_id for past in self._parsed):
                with suppress(ValueError):  # An id that fits several records refers to none.
                    if record := records.find(value):
                        yield path, id, record

    def _siblings(self, id: str) -> dict[str, Json]:
        """Return the records that the agent chose among, by id, including the chosen record.

        They are the records of its kind in the latest result that listed it among others, or else
        in the whole conversation, as when the agent has read several orders one by one.
        """
        holders = [past for past in reversed(self._parsed) if id in past.by_id]
        kind = holders[0].by_id[id][-1].kind
        for calls in (*([past] for past in holders[:3]), self._parsed[-_MAX_CALLS:]):
            sightings = (sighting for past in calls for sighting in past.sightings)
            found = {s.id: s.fields for s in sightings if s.id and s.kind == kind}
            if len(found) > 1 and id in found:
                return found
        return {id: {}}

    def _record_facts(self, id: str, record: Json) -> Iterator[tuple[str, str]]:
        """Yield (field, trait) pairs for a record. The field "" means the whole record."""
        siblings = self._siblings(id)
        ids = list(siblings)
        yield "", f"among {_level(len(ids))}"
        if len(ids) > 1:
            yield "", f"first {ids[0] == id}, last {ids[-1] == id}"
        others_ids = [other for other in ids[:_MAX_SIBLINGS] if other != id]
        rivals = [dict(islice(_leaves(siblings[other]), _MAX_FIELDS)) for other in others_ids]
        for field, value in islice(_leaves(record), _MAX_FIELDS):
            yield field, _bucket(value)
            if day := _day(value):
                yield field, f"days ahead {bisect_right(_DAYS_AHEAD, day - self._today)}"
            others = [r[field] for r in rivals if field in r and type(r[field]) is type(value)]
            if not others or value is None:
                continue
            yield field, _standing(value, others, bool(day) or type(value) in (int, float))
            if isinstance(value, str) and not day:
                match = self._match_with_user(value)
                if any(self._match_with_user(other) > match for other in set(others)):
                    yield field, "a sibling is closer to what the user said"
                    yield "", "a sibling is closer to what the user said"

    @cached_property
    def _user_tokens(self) -> set[str]:
        return set(_TOKEN.findall(self._sources["user"][-20_000:]))

    def _match_with_user(self, value: str) -> float:
        tokens = _TOKEN.findall(_text(value))[:8]
        return sum(token in self._user_tokens for token in tokens) / max(len(tokens), 1)

    def _history_facts(self) -> Iterator[str]:
        history = self._case.history
        yield f"user turns {_level(len(self._requests))}"
        yield f"calls so far {_level(len(history))}"
        yield f"calls at once {_level(len(self._case.action.tool_calls))}"
        for past in history[-_MAX_CALLS:]:
            given = sorted(name for name, value in past.call.arguments.items() if value)
            yield f"after {past.call.name}"
            yield f"after {past.call.name} {_result_kind(past)}"
            yield f"after {past.call.name} with {given}"
        for past in history[-1:]:
            yield f"straight after {past.call.name} {_result_kind(past)}"

    def _repetition_facts(self, call: ToolCall) -> Iterator[str]:
        """Say which arguments differ from each earlier call to the same tool."""
        for past in self._case.history[-_MAX_CALLS:]:
            if past.call.name == call.name:
                before = past.call.arguments
                changed = sorted(k for k, value in call.arguments.items() if before.get(k) != value)
                yield f"again with other {changed}, after {_result_kind(past)}"

    def _schema_facts(self, call: ToolCall) -> Iterator[str]:
        schema = self._case.tools.schemas.get(call.name, {})
        properties, required = schema.get("properties"), schema.get("required")
        names = set(properties) if isinstance(properties, Mapping) else set()
        optional = {n for n in names if not (isinstance(required, list) and n in required)}
        yield f"optional arguments given {_level(len(optional & call.arguments.keys()))}"
        yield f"optional arguments left out {_level(len(optional - call.arguments.keys()))}"
        if call.arguments.keys() - names:
            yield "an argument is not in the schema"

    def _unused_numbers(self, call: ToolCall) -> Iterator[str]:
        """Notice a number in the user's latest message that the call does not hold."""
        stated = set(_NUMBER.findall("".join(self._requests[-1:])[:2000]))
        arguments = call.arguments_json
        if any(number not in arguments for number in stated):
            yield "a number that the user gave is not used"


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each plain value with its path. A key that is itself data, such as an id, is "*"."""
    if isinstance(value, dict):
        for key, item in value.items():
            field = f"{path}.*" if _DATA_AS_KEY.search(key) else f"{path}.{key}"
            if isinstance(item, dict | list):
                yield from _leaves(item, field)
            else:
                yield field, item
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, path)
    else:
        yield path, value


def _text(value: Any) -> str:
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    return str(whole)[:_MAX_VALUE_LENGTH].lower()


def _bucket(value: Any) -> str:
    text = _text(value)
    return f"bucket {checksum(text) % (_CODE_BUCKETS if _CODE.search(text) else _WORD_BUCKETS)}"


def _level(count: int) -> int:
    return bisect_right(_COUNTS, count)


def _kind(value: Any) -> str:
    if not isinstance(value, str):
        return "number" if type(value) in (int, float) else "flag"
    if _day(value):
        return "date"
    if " " in value:
        return "phrase"
    return "address" if "@" in value else "word" if value.isalpha() else "code"


def _day(value: Any) -> int | None:
    """Return the day number of an ISO date or time, and None for any other value."""
    if isinstance(value, str) and value[4:5] == value[7:8] == "-":
        try:
            return date.fromisoformat(value[:10]).toordinal()
        except ValueError:
            return None
    return None


def _mentions(text: str, value: str) -> bool:
    """Return whether the text holds the value, and not only as part of a longer word or number."""
    at = -1
    for _ in range(20):
        if not value or (at := text.find(value, at + 1)) < 0:
            break
        end = at + len(value)
        if not (text[at - 1 : at].isalnum() or text[end : end + 1].isalnum()):
            return True
    return False


def _standing(value: Any, others: Sequence[Any], ordered: bool) -> str:
    """Say how a field compares with the same field of the record's siblings."""
    if all(other == value for other in others):
        return "like all siblings"
    if not ordered:
        return "like some siblings" if value in others else "unlike its siblings"
    return "lowest" if value <= min(others) else "highest" if value >= max(others) else "between"


def _result_kind(past: PastCall) -> str:
    if not past.succeeded:
        return "failed"
    result = (past.result or "").lstrip()
    if result[:1] == "[":
        return f"listed {_level(result.count('{'))}"
    return "returned a record" if result[:1] == "{" else "returned text"
