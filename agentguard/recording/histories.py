"""Remembering recent conversations' histories, so that a step costs only the messages it adds.

The agent's thread compares a step's history with the one before, and copies what is new. The
writer's thread later masks those new messages. The steps of a conversation share all the rest.
"""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from sys import getsizeof
from typing import Any, NamedTuple

from agentguard.messages import Json
from agentguard.models import Message, Prompt
from agentguard.traces import Masker
from agentguard.traces.conversation import digest, instructs
from agentguard.traces.dialects import read_messages
from agentguard.traces.prefixes import HashedPrefix, shared_length

MAX_REMEMBERED_BYTES = 64 * 2**20
_OBJECT_BYTES = 250
"""Roughly what a dict or a list costs, with its masked copy and its digest."""
_SHARED_MESSAGE_BYTES = 48
"""What a message costs in the lists of a second log that shares it."""


@dataclass(eq=False)
class _Log:
    """An append-only history. The agent's threads append, and the writer's thread masks."""

    masker: Masker
    sources: list[Any] = field(default_factory=list)
    """The messages as the application holds them, to compare the next step's with."""
    copies: list[list[Json]] = field(default_factory=list)
    """For each source, its messages in OpenAI's format."""
    sizes: list[int] = field(default_factory=lambda: [0])
    """At index n, the bytes that the first n sources take."""
    parent: tuple[_Log, int] | None = None
    """The log that this one branched from, and how many sources the two share."""
    _masked: list[Json] = field(default_factory=list)
    _digests: list[str] = field(default_factory=lambda: [""])
    _ends: list[int] = field(default_factory=lambda: [0])
    """At index n, how many masked messages the first n sources gave."""

    def branched(self, shared: int) -> _Log:
        """Return a new log that starts with this log's first `shared` sources."""
        start = self.sources[:shared], self.copies[:shared], self.sizes[: shared + 1]
        return _Log(self.masker, *start, parent=(self, shared) if shared else None)

    def masked(self, length: int) -> HashedPrefix:
        """Return the masked messages of the first `length` sources, masking each only once."""
        if self.parent:
            (parent, shared), self.parent = self.parent, None
            self._ends = parent._ends[: shared + 1]
            end = self._ends[-1]
            self._masked, self._digests = parent._masked[:end], parent._digests[: end + 1]
        for copies in self.copies[len(self._ends) - 1 : length]:
            before = self._masked[-1] if self._masked else None
            masked = self.masker.messages(read_messages(copies, "user"), before)
            for own in list(map(digest, masked)):
                self._digests.append(digest(self._digests[-1] + own))
            self._masked += masked
            self._ends.append(len(self._masked))
        return HashedPrefix(self._masked, self._ends[length], self._digests)


class _Copy(NamedTuple):
    """A copy of a step's instructions or tools, and its size in bytes."""

    value: list[Any]
    size: int

    def or_copy_of(self, value: list[Any]) -> _Copy:
        return self if value == self.value else _Copy(*_copied(value))


@dataclass(slots=True)
class Snapshot:
    """A copy of one step's prompt, which the application's later changes do not affect."""

    log: _Log
    length: int
    system: _Copy
    tools: _Copy
    clock_offset: float
    """Unix time minus monotonic time. It never decreases in a conversation, so steps keep order."""
    added: int = 0
    """The bytes that the conversation's previous snapshot did not hold."""
    size: int = 0
    """The bytes of the whole snapshot."""


class Histories:
    """The latest snapshot of each recent conversation, up to `MAX_REMEMBERED_BYTES` in all."""

    def __init__(self) -> None:
        self._latest: OrderedDict[Hashable, Snapshot] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()
        self._system = self._tools = _Copy([], 0)

    def snapshot(self, conversation: str, prompt: Prompt, masker: Masker) -> Snapshot:
        """Copy what is new in a step's prompt, and share the rest with the step before it."""
        offset = time.time() - time.monotonic()
        # The last snapshot is taken out, so that no other thread adds to its log meanwhile.
        last = self.forget(conversation, masker)
        last = last or Snapshot(_Log(masker), 0, self._system, self._tools, offset)
        system = self._system = last.system.or_copy_of(_instructions(prompt.messages))
        tools = self._tools = last.tools.or_copy_of(prompt.tools.definitions)
        log, length, added = _extended(last.log, prompt.messages, len(system.value))
        added += system.size * (system is not last.system) + tools.size * (tools is not last.tools)
        size = log.sizes[-1] + system.size + tools.size + 4 * _OBJECT_BYTES
        new = Snapshot(log, length, system, tools, max(offset, last.clock_offset), added, size)
        with self._lock:
            if self._latest.setdefault((conversation, masker), new) is new:
                self._size += size
            while self._size > MAX_REMEMBERED_BYTES and len(self._latest) > 1:
                self._size -= self._latest.popitem(last=False)[1].size
        return new

    def forget(self, conversation: str, masker: Masker) -> Snapshot | None:
        """Remove and return a conversation's latest snapshot."""
        with self._lock:
            last = self._latest.pop((conversation, masker), None)
            self._size -= last.size if last else 0
        return last


def _instructions(messages: Sequence[Message]) -> list[Message]:
    """Return the leading system messages. They are kept apart, since they often change."""
    found: list[Message] = []
    while (first := messages[len(found) : len(found) + 1]) and instructs(first[0]):
        found.append(first[0])
    return found


def _extended(log: _Log, messages: Sequence[Message], start: int) -> tuple[_Log, int, int]:
    """Return a log that begins with `messages[start:]`, their number, and the bytes added.

    A history that is converted on demand from a framework's own objects has those as `sources`.
    Only the new objects are then converted.
    """
    sources: list[Any] = list(getattr(messages, "sources", messages)[start:])
    shared, added = min(len(sources), len(log.sources)), 0
    # Compare whole lists first, which is far quicker than finding where they differ.
    if sources[:shared] != log.sources[:shared]:
        shared = shared_length(sources, log.sources)
        log, added = log.branched(shared), shared * _SHARED_MESSAGE_BYTES
    for at in range(shared, len(sources)):
        copies, size = _copied(messages[start + at : start + at + 1])
        log.sources.append(copies[0] if isinstance(sources[at], dict) else sources[at])
        log.copies.append(copies)
        log.sizes.append(log.sizes[-1] + size)
        added += size
    return log, len(sources), added


def _copied(value: Any) -> tuple[Any, int]:
    """Return a deep copy of a JSON value, and about how many bytes the value takes."""
    size = 0

    def copy(part: Any) -> Any:
        nonlocal size
        if isinstance(part, str | bytes):
            size += getsizeof(part)
        elif isinstance(part, dict):
            size += _OBJECT_BYTES
            return {name: copy(item) for name, item in part.items()}
        elif isinstance(part, list):
            size += _OBJECT_BYTES
            return list(map(copy, part))
        return part

    return copy(value), size
