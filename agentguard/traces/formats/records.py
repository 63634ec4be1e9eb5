"""What a format is, and how each record of a file finds the format that reads it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.traces.conversation import Conversation, Step, stated_id
from agentguard.traces.dialects import Dialect, decoded, first
from agentguard.traces.dialects.values import NamedFields
from agentguard.traces.faults import MALFORMED
from agentguard.traces.files.sheets import cell_id
from agentguard.traces.formats.advice import TextUse, unknown_format
from agentguard.traces.formats.options import Options


class Row(dict[str, Any]):
    """One row of a table, by meaning. A row is read only once the whole table has been seen."""


Item = Conversation | Step | Row | Exception
"""What a record is read into. An exception stands for a part that could not be read."""

CHAT_KEYS = ("messages", "conversations", "conversation")
_OWNER_KEYS = ("conversation_id", "session_id", "thread_id", "conversationId", "sessionId")


@dataclass(frozen=True)
class Format:
    """One kind of record, and how to read it.

    Attributes:
        name: What users call the format. A wrapper around other records has no name.
        keys: The keys that a record must have, separated by spaces. "id traceId|trace_id" asks
            for `id` and for either spelling of the trace's id. A function of the keys and the
            reader can stand for a rule that is harder to write.
        read: Turns one record into items. It returns None if the record's values show that the
            record is of another format after all.
    """

    name: str
    keys: str | Callable[[tuple[str, ...], RecordReader], object]
    read: Callable[[Json, RecordReader], Iterable[Item] | None]

    def fits(self, keys: tuple[str, ...], reader: RecordReader) -> bool:
        """Return whether a record with these keys can be of this format."""
        if callable(self.keys):
            return bool(self.keys(keys, reader))
        present = set(keys)
        return not any(present.isdisjoint(need.split("|")) for need in self.keys.split())


class FileState:
    """What a format remembers from one record of a file to the next."""

    def finish(self, reader: RecordReader) -> Iterable[Item]:
        """Return whatever is still held back when the file ends."""
        return ()


S = TypeVar("S", bound=FileState)


class RecordReader:
    """Reads the records of one file, each with the first of `formats` that takes it."""

    def __init__(self, formats: Sequence[Format] = (), options: Options | None = None) -> None:
        self.options = options = options or Options()
        self.fields = NamedFields(options.columns)
        self.dialect = Dialect(options.roles, self.fields)
        self.text_use = TextUse()
        self.formats_found: dict[str, None] = {}
        self.warnings: dict[str, str] = {}
        """One sentence for each kind of thing that may have been misread."""
        self._formats = formats
        self._states: dict[type[FileState], FileState] = {}
        self._keys: tuple[str, ...] | None = None
        self._fitting: list[Format] = []

    def read(self, record: Any) -> Iterator[Item]:
        """Yield what a record, or a list of records, holds."""
        try:
            if isinstance(record, list):
                for member in [{"messages": record}] if self.is_chat(record) else record:
                    yield from self.read(member)
            elif not isinstance(record, dict):
                if not isinstance(inner := decoded(record), dict | list):
                    raise InputError(f"a record must be a JSON object, not {record!r:.40}")
                yield from self.read(inner)
            elif (items := self._items(record)) is not None:
                yield from items
            elif record:
                raise InputError(unknown_format(record, self.fields.paths))
        except MALFORMED as error:
            yield error

    def recognises(self, record: Json) -> bool:
        """Return whether any format takes this record, even if reading the record then fails."""
        try:
            return RecordReader(self._formats, self.options)._items(record) is not None
        except MALFORMED:
            return True

    def state(self, kind: type[S]) -> S:
        """Return this file's one instance of `kind`."""
        if kind not in self._states:
            self._states[kind] = kind()
        return cast(S, self._states[kind])

    def finish(self) -> Iterator[Item]:
        """Yield what the formats held back until the end of the file."""
        for state in list(self._states.values()):
            try:
                yield from state.finish(self)
            except MALFORMED as error:
                yield error

    def id_in(self, record: Json, meaning: str, usual: str) -> str | None:
        """Return an id as text, from the field that the user named or else the `usual` paths."""
        value = self.fields.get(record, meaning, usual)
        text = None if value is None else stated_id(decoded(value))
        return text and cell_id(text)

    def _items(self, record: Json) -> Iterable[Item] | None:
        if (keys := tuple(record)) != self._keys:  # Most records have the keys of the one before.
            self._keys, self._fitting = keys, [f for f in self._formats if f.fits(keys, self)]
        for format in self._fitting:
            if (items := format.read(record, self)) is not None:
                self.formats_found[format.name] = None
                return items
        return None

    def is_chat(self, members: list[Any]) -> bool:
        """Return whether a list is the messages of one conversation, and not a list of records."""
        opening = members[0] if members else None
        if not isinstance(opening, dict) or not opening.keys().isdisjoint(CHAT_KEYS):
            return False
        has_owner = first(opening, *_OWNER_KEYS) or self.fields.get(opening, "id")
        return bool(first(opening, "role", "from")) and not has_owner
