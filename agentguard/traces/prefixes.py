"""Sharing memory among the histories of one conversation, each of which extends the last."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, count, islice
from operator import ne
from typing import Any

from agentguard.messages import Json


@dataclass(slots=True)
class Prefix(Sequence[Json]):
    """A read-only view of the first `length` messages of a list that only grows."""

    whole: list[Json]
    length: int

    def branched(self, shared: int, rest: list[Json]) -> Prefix:
        """Return a view of this history's first `shared` messages, followed by `rest`."""
        whole = self.whole if shared == len(self.whole) else self.whole[:shared]
        whole += rest
        return Prefix(whole, len(whole))

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Json]:
        return islice(self.whole, self.length)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self.whole[place] for place in range(self.length)[at]]
        return self.whole[range(self.length)[at]]

    def __eq__(self, other: Any) -> bool:
        return self.length == len(other) == shared_length(self, other)


@dataclass(slots=True, eq=False)
class HashedPrefix(Prefix):
    """A history that can be compared with a stored one without reading the stored messages."""

    digests: list[str]
    """At index n, a digest of the first n messages."""


def shared_length(ours: Sequence[Json], theirs: Sequence[Json]) -> int:
    """Return how many messages two histories have in common at their start."""
    shorter = min(len(ours), len(theirs))
    if isinstance(ours, Prefix) and isinstance(theirs, Prefix) and ours.whole is theirs.whole:
        return shorter
    return next(compress(count(), map(ne, ours, theirs)), shorter)
