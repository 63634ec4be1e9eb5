"""Records that only wrap other records: a list under a key, or an object keyed by id."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from agentguard.messages import Json
from agentguard.traces.dialects import value_at
from agentguard.traces.formats.chats import holds_chat
from agentguard.traces.formats.records import CHAT_KEYS, Item, RecordReader


@dataclass(frozen=True)
class ListsAt:
    """Reads the records that are listed at any of these space-separated paths."""

    paths: str

    def __call__(self, record: Json, reader: RecordReader) -> Iterable[Item] | None:
        found = (value_at(record, path) for path in self.paths.split())
        lists = [value for value in found if isinstance(value, list)]
        is_chat = len(lists) == 1 and len(record) > 1 and reader.is_chat(lists[0])
        return reader.read(lists) if lists and not is_chat else None


def read_any_list(record: Json, reader: RecordReader) -> Iterable[Item] | None:
    """Read the lists of known records that a document has under keys of its own."""
    lists = [
        value
        for value in record.values()
        if isinstance(value, list) and value and isinstance(value[0], dict)
        if reader.recognises(value[0]) and not holds_chat(value, reader)
    ]
    return reader.read(lists) if lists else None


def read_keyed(record: Json, reader: RecordReader) -> Iterable[Item] | None:
    """Read an object whose keys are conversation ids, as in {"17": {"messages": [...]}}."""
    if len(record) == 1 and isinstance(inner := record.get(next(iter(record))), dict):
        key = next(iter(record))
        if key in (*CHAT_KEYS, "data") and (items := read_keyed(inner, reader)) is not None:
            return items
    # Two lists of messages under words such as "chosen" and "rejected" are not two conversations.
    has_ids = any(re.search(r"\d", key) for key in record) or len(record) > 2
    if not has_ids or not all(isinstance(value, dict | list) for value in record.values()):
        return None
    opening = next(filter(None, record.values()), None)
    if not (reader.recognises(opening) if type(opening) is dict else holds_chat(opening, reader)):
        return None
    return _keyed_items(record, reader)


def _keyed_items(record: dict[str, Any], reader: RecordReader) -> Iterator[Item]:
    for id, value in record.items():
        yield from reader.read({"id": id} | (value if type(value) is dict else {"messages": value}))
