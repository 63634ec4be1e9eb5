"""Comparing two periods or two versions of an agent, and the alerts that follow."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from scipy.stats import hypergeom

from agentguard.analysis.briefs import Brief
from agentguard.analysis.goals.catalog import LEAST_NEW_GOAL
from agentguard.analysis.results import Comparison, Difference, Finding, GoalSummary, Rate
from agentguard.analysis.summary.statistics import by_goal, completion_of, success_of
from agentguard.errors import InputError
from agentguard.traces.conversation import iso
from agentguard.traces.formats.times import seconds_of

_Measure = Callable[[list[Finding]], Rate | None]

_FALSE_ALARM = 0.025
"""The accepted chance of an alert when nothing has changed."""
_NO_VERSIONS = "none has a version. Name its field with --column version=FIELD when you import"


def sides(briefs: Sequence[Brief], spec: str) -> tuple[str, str, list[int | None]]:
    """Split conversations in two by `spec`, which is a date or two versions as "OLD,NEW".

    Returns the two sides' names, and each conversation's side: 0, 1 or None for neither.
    """
    versions = [version.strip() for version in spec.split(",")]
    known = sorted({brief.version for brief in briefs if brief.version})
    side_of: list[int | None]
    if len(versions) == 2:
        names = versions[0], versions[1]
        side_of = [versions.index(b.version) if b.version in versions else None for b in briefs]
        hint = f"the versions are {', '.join(known[:10])}" if known else _NO_VERSIONS
    else:
        moment = seconds_of(spec)
        if moment is None:
            raise InputError(f"{spec!r} is not a date to compare by: write it as 2026-12-31.")
        day = iso(moment).removesuffix("T00:00:00Z")
        names = f"before {day}", f"from {day}"
        side_of = [None if brief.time is None else int(brief.time >= moment) for brief in briefs]
        hint = "only conversations that have a time count"
    for side, name in enumerate(names):
        if side not in side_of:
            raise InputError(f"There is no conversation to compare for {name!r}: {hint}.")
    return *names, side_of


def compare(
    findings: Sequence[Finding],
    goals: Sequence[GoalSummary],
    before: str,
    after: str,
    side_of: list[int | None],
) -> Comparison:
    """Compare the sides overall and for each goal. The last three arguments are from `sides`."""
    both = [
        [f for f, place in zip(findings, side_of, strict=True) if place == side] for side in (0, 1)
    ]
    old, new = map(by_goal, both)
    totals = len(both[0]), len(both[1])
    has_outcomes = all(map(success_of, both))
    # Bonferroni's correction: each measure and each goal is one more chance of a false alarm.
    alpha = _FALSE_ALARM / (1 + has_outcomes)

    def differences(measure: _Measure) -> list[Difference]:
        each = alpha / len(goals)
        of_goals = [
            _difference(g.id, g.name, old.get(g.id, []), new.get(g.id, []), measure, totals, each)
            for g in goals
        ]
        of_goals.sort(key=lambda d: (not (d.dropped or d.appeared), d.change[2] if d.change else 1))
        return [_difference(None, "all", both[0], both[1], measure, totals, alpha), *of_goals]

    return Comparison(
        before=before,
        after=after,
        differences=differences(completion_of),
        success=differences(success_of) if has_outcomes else [],
    )


def _difference(
    goal: int | None,
    name: str,
    old: list[Finding],
    new: list[Finding],
    measure: _Measure,
    totals: tuple[int, int],
    alpha: float,
) -> Difference:
    before, after, change, dropped = measure(old), measure(new), None, False
    if before and after:
        gap = after.value - before.value
        low = gap - math.hypot(after.value - after.low, before.high - before.value)
        change = gap, low, gap + math.hypot(after.high - after.value, before.value - before.low)
        wins = round(before.value * before.n), round(after.value * after.n)
        dropped = hypergeom.cdf(wins[1], before.n + after.n, sum(wins), after.n) < alpha
    # A few old conversations are always assigned to a new goal, so "absent" means a tiny share.
    was_absent = len(old) / totals[0] < len(new) / totals[1] / 10 and len(new) >= LEAST_NEW_GOAL
    appeared = (
        was_absent and hypergeom.cdf(len(old), sum(totals), len(old + new), totals[0]) < alpha
    )
    counts = len(old), len(new)
    return Difference(
        goal=goal,
        name=name,
        before=before,
        after=after,
        counts=counts,
        change=change,
        dropped=bool(dropped),
        appeared=bool(appeared),
    )


def alerts_of(goals: Sequence[GoalSummary], comparison: Comparison | None) -> list[str]:
    """Return a sentence for each significant drop in a rate, and for each new goal."""
    differences = comparison.differences if comparison else []
    rates = {"Success": comparison.success if comparison else [], "Completion": differences}
    appeared = [goal.name for goal in goals if goal.is_new] + [
        d.name for d in differences if d.appeared
    ]
    return [
        *(
            f"{measure} dropped for {d.name}: {d.before}, then {d.after}."
            for measure, changes in rates.items()
            for d in changes
            if d.dropped
        ),
        *(f"A new goal appeared: {name}." for name in dict.fromkeys(appeared)),
    ]
