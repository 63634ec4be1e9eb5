"""Choosing the scale of a chart."""

from __future__ import annotations

import math


def axis_top(peak: float, is_count: bool) -> float:
    """Return a round number at or above `peak` whose half is round too, such as 40 for 33.

    The axis of a count has whole numbers, and that of a share ends at 100% or before.
    """
    peak = max(peak, 2 if is_count else 0.01)
    power = 10.0 ** math.floor(math.log10(peak))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= peak)
