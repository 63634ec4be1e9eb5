"""The report's 95% intervals: for a share, and for the wrong writes that audits imply."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from agentguard.report.results import Misses, Share
from agentguard.risk.learn_then_test import binomial_cdf

_TAIL = 0.025
_HALVINGS = 20


@dataclass
class Stratum:
    """Writes that ran without a review, and that all had the same chance of an audit."""

    writes: int = 0
    drawn: int = 0
    right: int = 0
    wrong: int = 0


def share_of(count: int, total: int) -> Share | None:
    """Return `count / total` with its exact (Clopper-Pearson) interval, or None for no trials."""
    if not total:
        return None
    return Share(value=count / total, low=1 - _most(total - count, total), high=_most(count, total))


def _most(count: int, total: int) -> float:
    """Return the highest chance of success under which so few successes are still plausible."""
    low, high = count / total, 1.0
    for _ in range(_HALVINGS if count < total else 0):
        middle = (low + high) / 2
        low, high = (middle, high) if binomial_cdf(count, total, middle) > _TAIL else (low, middle)
    return high


def misses_of(strata: Iterable[Stratum]) -> Misses:
    """Scale each stratum's audits up to its writes, and add the strata together.

    Reviewers may skip the hard audits, so the interval assumes nothing about an unlabelled one.
    Each step is drawn on its own, so the interval also holds if a conversation's writes fail
    together.
    """
    found = Misses()
    estimate = fewest = most = 0.0
    below, above = [], []
    for stratum in strata:
        labelled = stratum.right + stratum.wrong
        # A label can fall into the period while its step, a moment earlier or later, does not.
        drawn = max(stratum.drawn, labelled)
        writes = max(stratum.writes, drawn)
        found.unlabelled += drawn - labelled
        if not labelled:
            found.unaudited += writes
            continue
        found.among += writes
        found.labelled += labelled
        found.wrong += stratum.wrong
        estimate += writes * stratum.wrong / labelled
        best, worst = (writes * wrong / drawn for wrong in (stratum.wrong, drawn - stratum.right))
        fewest, most = fewest + best, most + worst
        low = max(writes * (1 - _most(drawn - stratum.wrong, drawn)), stratum.wrong)
        high = min(writes * _most(drawn - stratum.right, drawn), writes - stratum.right)
        below.append(best - low)
        above.append(high - worst)
    if found.labelled:
        # The strata are drawn independently, so their margins add in squares.
        found.estimate = estimate
        found.low = math.floor(fewest - math.hypot(*below) + 1e-6)
        found.high = math.ceil(most + math.hypot(*above) - 1e-6)
    return found
