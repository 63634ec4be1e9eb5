"""Finding the records in one tool result, and the id of each.

A reservation holds both `reservation_id` and `user_id`, and is the record of the first only. The
names around an object tell which id is its own: the field that holds the object, and the tool that
returned it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from agentguard.messages import Json
from agentguard.messages.action import MAX_NESTING
from agentguard.risk.rules.values import parse_result

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+")
_ID_WORDS = frozenset({"id", "uuid", "guid", "pk"})
_ID_LIKE_WORDS = _ID_WORDS | {"number", "no", "code", "key", "ref", "reference"}
_GENERIC = re.compile(
    "get|list|find|search|look|lookup|up|fetch|read|query|retrieve|show|create|add|update|set|edit|"
    "modify|delete|remove|cancel|by|for|of|from|to|all|new|old|detail|info|data|result|response|"
    "output|body|payload|value|record|row|entry|hit|match|edge|node|object|content|structured|text|"
    "json"
)
_LOOKS_LIKE_ID = re.compile(r"[\d@]")
_ACKNOWLEDGEMENTS = ("ok", "success")


@dataclass(frozen=True, slots=True)
class Sighting:
    """One object in a tool result.

    Attributes:
        fields: The object.
        id: The object's own id as text, or None if it has none.
        id_field: The name under which that id was found.
        kind: Words for what the object is, such as {"order"}. Empty if nothing says.
        is_mention: The object may only refer to the record, as a line of `payment_history`
            refers to a card by its `payment_id`.
        tool: The tool that returned the object.
        asked: The arguments of that call that could be ids.
    """

    fields: Json
    id: str | None
    id_field: str
    kind: frozenset[str]
    is_mention: bool = False
    tool: str = ""
    asked: frozenset[str] = frozenset()


def id_text(value: Any) -> str | None:
    """Return a value as an id, so that 7 and "7" are one id. None if the value cannot be an id."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if type(value) in (str, int) and value != "" else None


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """Split a name into singular words: "orderItems" gives ("order", "item")."""
    words = (word.lower() for word in _WORD.findall(name))
    return tuple(re.sub(r"(?<=ss)es$|(?<![su])s$", "", re.sub("ies$", "y", w)) for w in words)


@lru_cache(maxsize=4096)
def kind_of(name: str) -> frozenset[str]:
    """Return the words of a name that say what it is about: {"order"} for "get_order_by_id"."""
    return frozenset(w for w in words_of(name) if not _GENERIC.fullmatch(w)) - _ID_LIKE_WORDS


@lru_cache(maxsize=4096)
def noun_of(name: str) -> frozenset[str]:
    """Return the last of a name's `kind_of` words: {"item"} for "order_item_id"."""
    return frozenset([word for word in words_of(name) if word in kind_of(name)][-1:])


def is_id_field(name: str) -> bool:
    """Return whether a name ends like that of an id, as "order_id" and "flightNumber" do."""
    return not _ID_LIKE_WORDS.isdisjoint(words_of(name)[-1:])


def sightings_in(result: Any, tool: str, arguments: Mapping[str, Any]) -> list[Sighting]:
    """Return every object in a parsed result, in the order in which they were written."""
    asked = {name: id for name, value in arguments.items() if (id := id_text(value))}
    found = list(_Walk(asked).visit(result, _Place(tool, is_top=True)))
    subject = _subject(result, tool, asked, found)
    found += [subject] if subject else []
    ids = frozenset(asked.values())
    return [replace(sighting, tool=tool, asked=ids) for sighting in found]


@dataclass(frozen=True, slots=True)
class _Place:
    """Where an object stands in a result."""

    holder: str
    """The name of the field that holds the object, or the tool's name at the top."""
    is_top: bool = False
    """No other record encloses the object."""
    key: str | None = None
    """The object's key, in a map from ids to records."""
    siblings: Sequence[Any] = ()
    outer_ids: tuple[str, ...] = ()
    depth: int = 0


@dataclass
class _Walk:
    """Visits each object of a result. `asked` holds the call's arguments that could be ids."""

    asked: dict[str, str]

    def visit(self, value: Any, place: _Place) -> Iterator[Sighting]:
        if place.depth > MAX_NESTING:
            return
        # MCP servers send JSON inside JSON. Text inside a record, such as an order's note, is not
        # parsed, because a customer could write a record into it.
        is_envelope = place.is_top and not place.outer_ids
        if is_envelope and isinstance(value, str) and value.startswith(("{", "[")):
            value = parse_result(value)
        if isinstance(value, list):
            inner = replace(place, key=None, siblings=value, depth=place.depth + 1)
            for item in value:
                yield from self.visit(item, inner)
        elif isinstance(value, dict):
            sighting = self._identify(value, place)
            yield sighting
            for name, item in value.items():
                if isinstance(item, dict | list) or (isinstance(item, str) and item[:1] in "{["):
                    yield from self.visit(item, _place_of(name, item, sighting, place))

    def _identify(self, fields: Json, place: _Place) -> Sighting:
        around = kind_of(place.holder)
        ids = {n: id for n, value in fields.items() if is_id_field(n) and (id := id_text(value))}
        if place.key is not None:
            name = next((name for name, id in ids.items() if id == place.key), "")
            if name or not any(kind_of(name) <= around for name in ids):
                return Sighting(
                    fields, place.key, name, noun_of(name) or self._kind(place.key, place)
                )
        for name in sorted(ids, key=lambda name: self._rank(name, ids[name], around, place)):
            id, kind = ids[name], kind_of(name)
            is_true_id = words_of(name)[-1] in _ID_WORDS
            if not kind and is_true_id:
                return Sighting(fields, id, name, self._kind(id, place))
            if not kind or id in place.outer_ids or _is_shared(name, place.siblings):
                continue
            if is_true_id or kind <= around:
                is_own = place.is_top or (kind <= around and words_of(place.holder)[-1] in kind)
                return Sighting(fields, id, name, noun_of(name), is_mention=not is_own)
        return Sighting(fields, None, "", around)

    def _rank(self, name: str, id: str, around: frozenset[str], place: _Place) -> tuple[bool, ...]:
        """Sort first the field that is most likely the object's own id."""
        is_bare = not kind_of(name) and words_of(name)[-1] in _ID_WORDS
        # The entries that `list_user_orders(user_id)` returns are not the user.
        is_filter = bool(place.siblings) and id in self.asked.values()
        return not is_bare, not kind_of(name) <= around, is_filter

    def _kind(self, id: str, place: _Place) -> frozenset[str]:
        """Guess what an object is, when the name of its id does not say."""
        if not place.is_top:
            return noun_of(place.holder)
        around = kind_of(place.holder)
        if place.siblings:  # `list_user_orders(user_id)` returns orders, and no user.
            return around.difference(*map(kind_of, self.asked)) or around
        return around.union(*(noun_of(name) for name in self.asked if self.asked[name] == id))


def _place_of(name: str, item: Any, parent: Sighting, place: _Place) -> _Place:
    outer_ids = place.outer_ids if parent.id is None else (*place.outer_ids, parent.id)
    depth = place.depth + 1
    if isinstance(item, dict) and (_LOOKS_LIKE_ID.search(name) or name in item.values()):
        return _Place(place.holder, place.is_top, name, (), outer_ids, depth)
    if parent.id is None and not kind_of(name):  # A wrapper, such as "data" or "results".
        return _Place(place.holder, place.is_top, None, (), outer_ids, depth)
    return _Place(name, False, None, (), outer_ids, depth)


def _is_shared(name: str, siblings: Sequence[Any]) -> bool:
    """Return whether a list's first two objects differ but share a field's value, unlike an id."""
    match siblings:
        case [dict(first), dict(second), *_]:
            return name in first and first[name] == second.get(name) and first != second
    return False


def _subject(
    result: Any, tool: str, asked: dict[str, str], found: list[Sighting]
) -> Sighting | None:
    """Return the result as the record of the call's argument, if the result omits that id."""
    names = [name for name in asked if is_id_field(name)] or list(asked)
    named = [name for name in names if kind_of(name) <= kind_of(tool)]
    if not isinstance(result, dict) or len(named or names) != 1:
        return None
    [name] = named or names
    id, kind = asked[name], kind_of(name) or kind_of(tool)
    if any(sighting.id == id for sighting in found):
        return None
    # The record may stand in a wrapper, such as "data" or "order".
    wrapped = (
        item
        for field, item in result.items()
        if isinstance(item, dict) and kind_of(field) <= kind and not _LOOKS_LIKE_ID.search(field)
    )
    inner = next(wrapped, result)
    subject = next(sighting for sighting in found if sighting.fields is inner)
    if subject.id is not None and (subject.kind <= kind_of(tool) or not named):
        return None  # The result is a record of its own, as from `create_ticket(user_id)`.
    fields = subject.fields
    if str(fields.get("status")).lower() in _ACKNOWLEDGEMENTS:  # This is the call's status.
        fields = {field: item for field, item in fields.items() if field != "status"}
    if subject.id is not None:
        found.remove(subject)
    return Sighting(fields, id, name, noun_of(name) or kind)
