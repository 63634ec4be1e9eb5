"""The records that a conversation's tools have returned, looked up by id."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from agentguard.messages import Json, PastCall
from agentguard.risk.rules.sightings import (
    Sighting,
    id_text,
    is_id_field,
    noun_of,
    sightings_in,
)
from agentguard.risk.rules.values import parse_result, plain

CACHED_CHARACTERS = 8_000_000
"""How much result text stays parsed between steps, over all conversations."""
_ENTRY_OVERHEAD = 200


class ParsedCall:
    """An earlier call, with its arguments and its result as data that an expression can read."""

    def __init__(self, past: PastCall) -> None:
        self.tool = past.call.name
        self.arguments = plain(past.call.arguments)
        self.succeeded = past.succeeded
        self.failed = past.result is not None and not self.succeeded
        self._text = past.result

    @cached_property
    def result(self) -> Any:
        """The parsed result, or None if the call has not been answered."""
        return None if self._text is None else parse_result(self._text)

    @cached_property
    def sightings(self) -> list[Sighting]:
        """The objects in the result. An error tells nothing about any record."""
        return sightings_in(self.result, self.tool, self.arguments) if self.succeeded else []

    @cached_property
    def by_id(self) -> dict[str | None, list[Sighting]]:
        """The result's `sightings`, grouped by id."""
        index: dict[str | None, list[Sighting]] = {}
        for sighting in self.sightings:
            index.setdefault(sighting.id, []).append(sighting)
        return index


class ParseCache:
    """Keeps recent calls parsed, because each step repeats the results of the step before it."""

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[str, str, str | None], ParsedCall] = OrderedDict()
        self._characters = 0
        self._lock = threading.Lock()

    def parse(self, history: Iterable[PastCall]) -> list[ParsedCall]:
        """Return the calls in parsed form, in the same order."""
        with self._lock:
            return [self._parse(past) for past in history]

    def _parse(self, past: PastCall) -> ParsedCall:
        key = past.call.name, repr(past.call.arguments), past.result
        if parsed := self._entries.get(key):
            self._entries.move_to_end(key)
            return parsed
        parsed = self._entries[key] = ParsedCall(past)
        self._characters += _size(key)
        while self._characters > CACHED_CHARACTERS:
            self._characters -= _size(self._entries.popitem(last=False)[0])
        return parsed


PARSE_CACHE = ParseCache()
"""The cache that the rules and the risk model's evidence share."""


def _size(key: tuple[str | None, ...]) -> int:
    return _ENTRY_OVERHEAD + sum(len(part or "") for part in key)


class Records:
    """Looks up records in the results so far, for the rules on one call.

    Args:
        history: The earlier calls, oldest first.
        arguments: The arguments of the call that is being checked. Their names tell order 7 from
            user 7.
        is_wary: Whether to ignore what one tool says against another about a record that it was
            not asked for. That may be news from a list, or a lie on a fetched web page.

    Attributes:
        is_disputed: Whether `is_wary` makes a difference to a record that has been looked up.
    """

    def __init__(
        self, history: Sequence[ParsedCall], arguments: Json, is_wary: bool = False
    ) -> None:
        self.is_disputed = False
        self._is_wary = is_wary
        self._history = history
        self._arguments = arguments
        self._found: dict[tuple[str, str | None], Json | None] = {}

    @property
    def fields(self) -> set[str]:
        """The names of the fields of the records that have been looked up."""
        return {name for record in self._found.values() for name in record or ()}

    def get(self, id: Any, name: str | None = None) -> Json:
        """Return a record with the latest value of each of its fields.

        Args:
            id: The record's id.
            name: What the id is, such as "order_id" or "email". By default this is the name of the
                argument that holds the id.

        Raises:
            ValueError: No tool has returned the record, or several records fit the id.
        """
        record = self.find(id, name)
        if record is None:
            raise ValueError(f"no earlier tool result holds a record for {id!r:.80}")
        return record

    def find(self, id: Any, name: str | None = None) -> Json | None:
        """Like `get`, but return None if no tool has returned the record."""
        text = id_text(id)
        if text is None:
            return None
        if (text, name) not in self._found:
            names = {name} if name else set(_names_holding(text, "", self._arguments))
            sightings = self._with_id(text, names) or self._with_field(text, names)
            latest, undisputed = _merged(sightings, text) if sightings else (None, None)
            self.is_disputed |= latest != undisputed
            self._found[text, name] = undisputed if self._is_wary else latest
        return self._found[text, name]

    def _with_id(self, id: str, names: set[str]) -> list[Sighting]:
        sightings = [sighting for call in self._history for sighting in call.by_id.get(id, ())]
        if not id.isdecimal():
            return sightings
        # A numeric id may be in several tables, as order 7 and user 7 are, so match the kind too.
        wanted = {kind for name in names if (kind := noun_of(name))}
        if wanted:
            sightings = [s for s in sightings if not s.kind or any(s.kind & k for k in wanted)]
        kinds = {sighting.kind for sighting in sightings if sighting.kind}
        for group in (kinds, wanted if sightings else set()):
            if group and not frozenset.intersection(*group):
                choices = sorted("_".join(sorted(kind)) for kind in group)
                raise ValueError(
                    f"the id {id} may mean {' or '.join(choices)}, so the rule must say which, "
                    f"as in record({id}, '{choices[0]}')"
                )
        return sightings

    def _with_field(self, value: str, names: set[str]) -> list[Sighting]:
        """Find a record by another field than its id, such as a user by `email`."""
        matches = [
            sighting
            for name in names
            for call in self._history
            for sighting in call.sightings
            if name in sighting.fields
            and id_text(sighting.fields[name]) == value
            # An order's `user_id` does not make the order that user's record.
            and (not is_id_field(name) or noun_of(name) <= sighting.kind)
        ]
        owners = {sighting.id: sighting for sighting in matches if sighting.id is not None}
        if len(owners) > 1:
            raise ValueError(f"{len(owners)} different records fit {value!r:.80}")
        for id, owner in owners.items():
            return self._with_id(id, {"_".join(owner.kind)})
        return matches


def _names_holding(id: str, name: str, value: Any) -> Iterable[str]:
    if isinstance(value, dict):
        return [found for key, item in value.items() for found in _names_holding(id, key, item)]
    if isinstance(value, list):
        return [found for item in value for found in _names_holding(id, name, item)]
    return [name] if id_text(value) == id else []


def _merged(sightings: Sequence[Sighting], wanted: str) -> tuple[Json, Json]:
    """Merge the sightings into the latest record, and the record without disputed changes.

    A change is disputed if it comes from another tool, which was not asked about the record.
    A mention is skipped if its id field has another name than in the record's own sightings.
    """
    id_fields = {sighting.id_field for sighting in sightings if not sighting.is_mention}
    latest: Json = {}
    sources: dict[str, Sighting] = {}
    for sighting in sightings:
        if not id_fields or sighting.id_field in id_fields:
            latest.update(sighting.fields)
            was_asked = wanted in sighting.asked or sighting.id in sighting.asked
            for name in sighting.fields:
                if was_asked or sources.get(name, sighting).tool == sighting.tool:
                    sources[name] = sighting
    return latest, {name: source.fields[name] for name, source in sources.items()}
