"""Counting how a goal's conversations went, and ranking goals by that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from agentguard.messages import Json

NO_REQUEST = 0
"""The id of the goal that holds conversations with no request, such as bare greetings."""

_ENOUGH_OUTCOMES = 10


class Tally(Counter[tuple[str, bool | None]]):
    """Counts conversations by their status and their outcome, which is None if it is unknown.

    `Tally([("finished", False), ("unfinished", None)]).went_wrong` is 2. To join two goals, call
    `update` on one tally with the other.
    """

    def with_status(self, status: str) -> int:
        """Return how many conversations have this status, whatever their outcome."""
        return sum(count for (own, _), count in self.items() if own == status)

    def with_outcome(self, success: bool) -> int:
        """Return how many conversations are known to have succeeded, or to have failed."""
        return sum(count for (_, own), count in self.items() if own is success)

    @property
    def went_wrong(self) -> int:
        """The conversations that are known to have failed, or are unfinished with no outcome."""
        return self.with_outcome(False) + self["unfinished", None]

    @property
    def health(self) -> float | None:
        """The share that went well, which colours a goal. An outcome outranks a status.

        With ten outcomes or more it is never above their success rate, because the conversations
        that merely finished may have failed as often. Audits and operators may record only
        failures, though, so a few failures with no success among them give no such rate.
        """
        succeeded, failed = self.with_outcome(True), self.with_outcome(False)
        well = succeeded + self["finished", None]
        # If the analysis could not judge endings, hand-offs alone would read as a rate of 0.
        handed_off = 0 if self.with_status("unknown") else self["handed off", None]
        if not (judged := well + self.went_wrong + handed_off):
            return None
        known = succeeded + failed
        has_rate = known >= _ENOUGH_OUTCOMES and (succeeded or 10 * known >= judged)
        return min(well / judged, succeeded / known if has_rate else 1)

    def figures(self) -> Json:
        """Return every count and share that a page shows. A share of nothing is None."""
        finished, unfinished, handed_off = map(
            self.with_status, ("finished", "unfinished", "handed off")
        )
        settled = 0 if self.with_status("unknown") else finished + unfinished + handed_off
        succeeded, failed = self.with_outcome(True), self.with_outcome(False)
        return {
            "conversations": self.total(),
            "finished": finished if settled else 0,
            "unfinished": unfinished,
            "handed_off": handed_off,
            "settled": settled,
            "completion": finished / settled if settled else None,
            "succeeded": succeeded,
            "failed": failed,
            "success": succeeded / (succeeded + failed) if succeeded + failed else None,
            "went_wrong": self.went_wrong,
            "health": self.health,
        }


def worst_first(tallies: Mapping[int, Tally]) -> list[int]:
    """Return the goals' ids, those with the most conversations that went wrong first."""

    def badness(id: int) -> tuple[float, ...]:
        tally = tallies[id]
        health = 1 if tally.health is None else tally.health
        return id == NO_REQUEST, -tally.went_wrong, health, -tally.total(), id

    return sorted(tallies, key=badness)
