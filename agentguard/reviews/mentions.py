"""Finding the record behind each id in a call, so that a reviewer sees a product, not a number."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from agentguard.messages import Json, PastCall, Record, ToolCall, past_calls
from agentguard.risk.rules.records import PARSE_CACHE, ParsedCall, Records
from agentguard.risk.rules.sightings import id_text, is_id_field, words_of
from agentguard.traces.conversation import plain

_MOST_VALUES = 200
_MOST_RESULTS = 20
_MOST_FIELDS = 16
_LONGEST_ID = 100
_LONGEST_FIELD = 160
_TITLES = ("name", "title", "subject", "label")


class RecordSummary(Record):
    """What the conversation's tool results say about one id, shortened for reading."""

    id: str
    title: str = ""
    fields: dict[str, str] = {}

    def __str__(self) -> str:
        pairs = (f"{name}: {value}" for name, value in self.fields.items())
        return "; ".join(filter(None, [self.title, *pairs]))


class Mention(NamedTuple):
    """A value in a call's arguments that may be an id, with the name of the field that holds it.

    `beside` has the other texts of a nested object. They tell flight HAT1 on one date from the same
    flight on another date.
    """

    id: str
    name: str
    beside: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """The key of this value's record in `Item.records`."""
        return json.dumps([self.id, self.name, *self.beside], ensure_ascii=False)


def mentions_in(name: str, value: Any, beside: tuple[str, ...] = ()) -> Iterator[Mention]:
    """Yield each value that could be an id in the argument `name`, at any depth."""
    if isinstance(value, dict):
        texts = tuple(v for v in value.values() if isinstance(v, str) and len(v) <= _LONGEST_ID)
        for field, item in value.items():
            yield from mentions_in(field, item, texts[:_MOST_FIELDS])
    elif isinstance(value, list):
        for item in value:
            yield from mentions_in(name, item)
    elif (id := id_text(value)) and len(id) <= _LONGEST_ID:
        yield Mention(id, name, tuple(text for text in beside if text != id))


def records_behind(calls: Iterable[ToolCall], messages: Sequence[Json]) -> dict[str, RecordSummary]:
    """Return the record of each id in the calls that a tool has described, by `Mention.key`."""
    pairs = (pair for call in calls for pair in call.arguments.items())
    mentions = dict.fromkeys(mention for pair in pairs for mention in mentions_in(*pair))
    answered = [past for past in past_calls(messages) if past.result] if mentions else []
    history = [(past, f"{past.call.arguments_json} {past.result}") for past in answered]
    found = ((own.key, _summary(own, history)) for own in islice(mentions, _MOST_VALUES))
    return {key: summary for key, summary in found if summary}


def _summary(mention: Mention, history: list[tuple[PastCall, str]]) -> RecordSummary | None:
    id, escaped = mention.id, json.dumps(mention.id)[1:-1]
    about = [(past, text) for past, text in history if id in text or escaped in text]
    exact = [(past, text) for past, text in about if all(own in text for own in mention.beside)]
    calls = PARSE_CACHE.parse(past for past, _ in (exact or about)[-_MOST_RESULTS:])
    kinds = [sighting.kind for call in calls for sighting in call.by_id.get(id, ())]
    # An amount of 7 is not order 7, so a number needs a name such as "order_id" or "order".
    is_named = any(kind & set(words_of(mention.name)) for kind in kinds)
    if not (is_id_field(mention.name) or is_named or "@" in id or (kinds and not id.isdecimal())):
        return None
    try:
        record = Records(calls, {}).find(id, mention.name)
    except ValueError:  # Several records fit, and showing the wrong one would mislead.
        return None
    if not record:
        return None
    fields = {
        name: value for name, value in record.items() if value is not None and id_text(value) != id
    }
    title = next((_short(fields.pop(name)) for name in _TITLES if fields.get(name)), "")
    # Plain values come first, since a status or a price says more than a list of shipments.
    ordered = sorted(fields.items(), key=lambda pair: isinstance(pair[1], dict | list))
    shown = {
        _short(name): text
        for name, value in ordered[:_MOST_FIELDS]
        if (text := _short(value, True))
    }
    summary = RecordSummary(id=id, title=title or _title_around(id, calls), fields=shown)
    return summary if str(summary) else None


def _title_around(id: str, calls: list[ParsedCall]) -> str:
    """Return the title of the record that holds this one, as a product holds its variants."""
    for call in reversed(calls):
        own = [sighting.fields for sighting in call.by_id.get(id, ())]
        for outer in (sighting.fields for sighting in call.sightings if own):
            inner = (item for value in outer.values() for item in _members(value))
            if (title := _title(outer)) and any(item is own[-1] for item in inner):
                return _short(title)
    return ""


def _members(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _title(fields: Json) -> str:
    return next((fields[name] for name in _TITLES if isinstance(fields.get(name), str)), "")


def _short(value: Any, with_names: bool = False) -> str:
    """Write a value on one short line. An object in a list is written as its title, if any."""
    if isinstance(value, dict):
        pairs = islice(value.items(), _MOST_FIELDS)
        parts = [f"{name} {_short(own)}" if with_names else _short(own) for name, own in pairs]
        text = (", " if with_names else " ").join(parts)
    elif isinstance(value, list):
        items = value[:_MOST_FIELDS]
        text = ", ".join((isinstance(own, dict) and _title(own)) or _short(own) for own in items)
    else:
        text = value if isinstance(value, str) else json.dumps(value, default=str)
    is_cut = isinstance(value, dict | list) and len(value) > _MOST_FIELDS
    return plain(text[:_LONGEST_FIELD]) + "…" * (is_cut or len(text) > _LONGEST_FIELD)
