"""The order of a table's rows: by reply links, newest first, and across a change of the clocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import TypeVar

from agentguard.traces.conversation import Step
from agentguard.traces.formats.times import HOUR, in_repeated_hour

T = TypeVar("T")


class Threads:
    """Groups messages that have no conversation id by the message that each replies to."""

    def __init__(self) -> None:
        self._parents: dict[str, str | None] = {}
        self._roots: dict[str, str] = {}

    def add(self, id: str, parent: str | None) -> None:
        """Note a message, and the message that it replies to, if any."""
        self._parents[id] = parent

    def root(self, id: str) -> str:
        """Return the first message of a thread. That message may be missing from the table."""
        path: dict[str, None] = {}
        while id not in self._roots and id not in path and (parent := self._parents.get(id)):
            path[id], id = None, parent
        root = self._roots.get(id, id)
        self._roots.update(dict.fromkeys(path, root))
        return root

    def roots(self) -> set[str]:
        """Return the first message of every thread."""
        return set(map(self.root, self._parents))

    def parents_first(self, rows: Iterable[T], id_of: Callable[[T], str]) -> Iterable[T]:
        """Return the rows, with each reply held back until after the row that it replies to."""
        return self._reordered(rows, id_of) if self._parents else rows

    def _reordered(self, rows: Iterable[T], id_of: Callable[[T], str]) -> Iterator[T]:
        given: set[str] = set()
        waiting: dict[str, list[T]] = {}
        for row in rows:
            parent = self._parents.get(id_of(row))
            if parent and parent in self._parents and parent not in given:
                waiting.setdefault(parent, []).append(row)
                continue
            ready = [row]
            while ready:
                given.add(id := id_of(ready[-1]))
                yield ready.pop()
                ready += reversed(waiting.pop(id, []))
        yield from (row for held in waiting.values() for row in held)  # Their links form a ring.


def is_newest_first(steps: list[Step]) -> bool:
    """Return whether a table's first rows run from newest to oldest, within conversations too."""
    times = [step.start for step in steps if step.start]
    rises = [pair for pair in pairwise(times) if pair[1] > pair[0]]
    falls = sum(later < earlier for earlier, later in pairwise(times))
    if falls <= len(rises) or not all(in_repeated_hour(*pair) for pair in rises):
        return False
    if falls == 1 and in_repeated_hour(min(times), max(times)):
        return not _is_users(steps[0])  # The one fall may be the change of the clocks.
    tops = {step.session: step for step in reversed(steps)}.values()
    ends = {step.session: step for step in steps}
    if any(top.start and top.start != ends[top.session].start for top in tops):
        return True
    # Each conversation has one time, so go by the roles: users speak first more often than last.
    first, last = (sum(map(_is_users, own)) for own in (tops, ends.values()))
    return last > first


def _is_users(step: Step) -> bool:
    return bool(step.inputs) and step.inputs[0]["role"] == "user"


class Clock:
    """Corrects the times of rows, so that sorting by time keeps the order that the table has.

    When daylight saving ends, local time repeats an hour, and a reply at 02:01 can follow a
    question at 02:59. The rows on the far side of that change are moved by an hour.
    """

    def __init__(self, is_newest_first: bool) -> None:
        self._direction = -1 if is_newest_first else 1
        self._last, self._ties = 0.0, 0
        self._latest: dict[str | None, tuple[float, bool]] = {}
        """Each conversation's last time, and whether that time was moved."""

    def corrected(self, time: float, conversation: str | None) -> float:
        """Return the next row's time, moved by an hour if the clocks have just gone back."""
        previous, was_moved = self._latest.get(conversation, (time, False))
        setback = self._direction * (previous - time)
        is_moved = 0 < setback <= HOUR and (was_moved or in_repeated_hour(previous, time))
        time += self._direction * HOUR * is_moved
        self._latest[conversation] = time, is_moved
        if self._direction < 0:  # Rows of the same minute are then the newest first as well.
            self._last, self._ties = time, (self._ties + 1) * (time == self._last)
            time += max(0, 1e-3 - 1e-6 * self._ties)
        return time
