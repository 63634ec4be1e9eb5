"""The time that reviews took: the reviewers' own, and that of the users who waited."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from agentguard.report.results import ReviewerTime, Waiting

BREAK_SECONDS = 300
"""A longer gap between two answers of one reviewer is a break, and not time spent on a review."""
ASSUMED_SECONDS = 60
FEWEST_TIMED = 10


def answer_times(answers: Sequence[Any]) -> list[float]:
    """Return the seconds that each answer took, of those that can be timed.

    Nothing records when a reviewer starts to read. But if an item was already waiting when its
    reviewer answered another, the gap between the two answers is the time that the item took.

    Args:
        answers: The rows of `review_totals.latest_answers`.
    """
    ordered = sorted((reviewer, decided, created) for reviewer, created, decided in answers)
    return [
        decided - earlier
        for (other, earlier, _), (reviewer, decided, created) in pairwise(ordered)
        if reviewer == other and created <= earlier and decided - earlier <= BREAK_SECONDS
    ]


def reviewer_time(verdicts: int, labels: int, timed: Sequence[float]) -> ReviewerTime:
    """Estimate the time of all answers from the `timed` ones, or assume it if those are too few."""
    timed = timed if len(timed) >= FEWEST_TIMED else []
    each = sum(timed) / len(timed) if timed else ASSUMED_SECONDS
    return ReviewerTime(
        verdicts=verdicts,
        labels=labels,
        seconds_each=each,
        timed=len(timed),
        minutes=(verdicts + labels) * each / 60,
    )


def waiting_of(seconds: Sequence[float]) -> Waiting | None:
    """Summarise how long each escalation waited, or return None if none did."""
    if not seconds:
        return None
    # The clocks of the agent's host and the reviewer's can differ.
    ordered = sorted(max(wait, 0) for wait in seconds)
    count = len(ordered)
    return Waiting(
        escalations=count,
        median_seconds=(ordered[count // 2] + ordered[(count - 1) // 2]) / 2,
        p90_seconds=ordered[(9 * count - 1) // 10],
        total_seconds=sum(ordered),
    )
