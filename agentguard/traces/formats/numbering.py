"""Tables that each count their conversations from 1 mean different ones by the same id."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from agentguard.traces.conversation import Step, digest

COMPARED = 20
"""Only the conversations that are numbered below this are compared."""
_NUMBERED = re.compile(r"\D*+0*(\d{1,30})(?:\.0)?")


def number_of(id: str) -> int | None:
    return int(found[1]) if (found := _NUMBERED.fullmatch(id)) else None


class Numberings:
    def __init__(self, stored: Callable[[str], set[str]]) -> None:
        """`stored` gives the ids of the steps that a conversation already has."""
        self._stored = stored
        self._read: dict[str, set[str]] = {}

    def suffix(self, compared: Iterable[Step], highest: int) -> str:
        """For a file's ids. A longer or shorter copy of an earlier file shares that file's."""
        steps: dict[str, list[str]] = {}
        for step in compared:
            steps.setdefault(step.session or "", []).append(step.id)
        if not steps:
            return ""
        numbers = {name: number_of(name) or 0 for name in steps}

        def fit(suffix: str) -> tuple[bool, bool]:
            """Whether the ids may take this suffix, and whether a copy's did."""
            clashes, is_copy, first_free = 0, False, min(highest + 1, COMPARED)
            for name, own in steps.items():
                earlier = self._read.get(name + suffix) or self._stored(name + suffix)
                if earlier.issuperset(own) or earlier.issubset(own):
                    is_copy, first_free = is_copy or bool(earlier), min(first_free, numbers[name])
                else:
                    clashes += 1
            # A count that starts again takes most numbers again. One that goes on skips most.
            fits = not clashes or (not suffix and 2 * clashes < first_free)
            return fits, fits and is_copy

        marks = steps[min(steps, key=numbers.__getitem__)][0], sorted(steps.values())
        suffix = max(["", *(f"~{digest(mark)[:8]}" for mark in marks)], key=fit)
        for name, own in steps.items():
            self._read.setdefault(name + suffix, set()).update(own)
        return suffix
