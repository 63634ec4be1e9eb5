"""What labelled scores say about each threshold, and about the chance that an action is right."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate, groupby

from agentguard.messages import Record
from agentguard.risk.learn_then_test import THRESHOLDS, Scored


class Point(Record):
    """What one threshold would do on the labelled steps.

    Attributes:
        threshold: The least score with which a write runs unasked.
        coverage: The share of guarded writes that would run unasked.
        error_rate: The share of those writes that were wrong, or None if none would run.
        reviews_per_1000: How many reviews 1,000 conversations would need.
    """

    threshold: float
    coverage: float
    error_rate: float | None
    reviews_per_1000: float


def curve(actions: Iterable[Scored], writes_each: float | None = None) -> list[Point]:
    """Return a point for each threshold.

    Args:
        actions: The labelled actions. There must be at least one.
        writes_each: The mean number of guarded writes in a conversation. Give it if only a sample
            of each conversation's writes is labelled.
    """
    ordered = sorted(actions)
    writes_each = writes_each or len(ordered) / len({action.conversation for action in ordered})
    scores = [action.score for action in ordered]
    wrong_below = [0, *accumulate(not action.correct for action in ordered)]
    points = []
    for threshold in THRESHOLDS:
        held = bisect_left(scores, threshold - 1e-9)
        ran = len(ordered) - held
        points.append(
            Point(
                threshold=threshold,
                coverage=round(ran / len(ordered), 4),
                error_rate=round((wrong_below[-1] - wrong_below[held]) / ran, 4) if ran else None,
                reviews_per_1000=round(1000 * writes_each * held / len(ordered), 1),
            )
        )
    return points


def probability_map(actions: Iterable[Scored]) -> list[tuple[float, float]]:
    """Return pairs of a score and the share of right actions at that score, both rising.

    This is an isotonic regression, with one imagined error and success so that no level is 0 or 1.
    """
    blocks: list[list[float]] = []
    ordered = sorted(actions)
    for score, same in groupby(ordered, key=lambda action: action.score):
        outcomes = [action.correct for action in same]
        outcomes += [True] * (not blocks) + [False] * (score == ordered[-1].score)
        blocks.append([len(outcomes), sum(outcomes), score * len(outcomes)])
        while len(blocks) > 1 and blocks[-2][1] * blocks[-1][0] >= blocks[-1][1] * blocks[-2][0]:
            blocks[-2:] = [[a + b for a, b in zip(*blocks[-2:], strict=True)]]
    return [(round(scores / count, 6), round(right / count, 4)) for count, right, scores in blocks]
