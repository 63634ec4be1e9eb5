"""What a format is, and how each record of a file finds the format that reads it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.traces.conversation import Conversation, Step
from agentguard.traces.dialects import first
from agentguard.traces.faults import MALFORMED

Item = Conversation | Step | Exception
"""What a record is read into. An exception stands for a part that could not be read."""

CHAT_KEYS = ("messages", "conversations", "conversation")


@dataclass(frozen=True)
class Format:
    """One kind of record, and the function that reads it.

    Attributes:
        name: What users call the format.
        keys: The keys that a record must have, separated by spaces. "id traceId|trace_id" asks
            for `id` and for either spelling of the trace's id.
        read: Turns one record into conversations or steps.
        when: A further test of the record's values, for formats that the keys do not tell apart.
    """

    name: str
    keys: str
    read: Callable[[Json, RecordReader], Iterable[Item]]
    when: Callable[[Json], object] | None = None

    def fits(self, keys: Iterable[str]) -> bool:
        """Return whether a record with these keys can be of this format."""
        present = set(keys)
        return not any(present.isdisjoint(need.split("|")) for need in self.keys.split())


class FileState:
    """What a format remembers from one record of a file to the next."""

    def finish(self, reader: RecordReader) -> Iterable[Item]:
        """Return whatever is still held back when the file ends."""
        return ()


S = TypeVar("S", bound=FileState)


class RecordReader:
    """Reads the records of one file, each with the first of `formats` that fits it."""

    def __init__(self, formats: Sequence[Format]) -> None:
        self._formats = formats
        self._states: dict[type[FileState], FileState] = {}
        self._keys: tuple[str, ...] | None = None
        self._fitting: list[Format] = []

    def read(self, record: Any) -> Iterator[Item]:
        """Yield what a record, or a list of records, holds."""
        try:
            yield from self._read(record)
        except MALFORMED as error:
            yield error

    def state(self, kind: type[S]) -> S:
        """Return this file's one instance of `kind`."""
        if kind not in self._states:
            self._states[kind] = kind()
        return cast(S, self._states[kind])

    def finish(self) -> Iterator[Item]:
        """Yield what the formats held back until the end of the file."""
        for state in list(self._states.values()):
            yield from state.finish(self)

    def _read(self, record: Any) -> Iterable[Item]:
        if isinstance(record, list):
            members = [{"messages": record}] if record and _is_message(record[0]) else record
            return (item for member in members for item in self.read(member))
        if not isinstance(record, dict):
            raise InputError(f"a record must be a JSON object, not {record!r:.40}")
        if (keys := tuple(record)) != self._keys:  # Most records have the keys of the one before.
            self._keys, self._fitting = keys, [f for f in self._formats if f.fits(keys)]
        for format in self._fitting:
            if not format.when or format.when(record):
                return format.read(record, self)
        if not record:
            return ()
        names = ", ".join(keys[:6])
        raise InputError(f"no known format has the keys {names:.100}: a chat needs `messages`")


def _is_message(value: Any) -> bool:
    has_speaker = isinstance(value, dict) and bool(first(value, "role", "from"))
    return has_speaker and value.keys().isdisjoint(CHAT_KEYS)
