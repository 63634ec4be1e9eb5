"""From findings to rates: for each goal, and between two periods or versions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from scipy.stats import binomtest, hypergeom
from sklearn.manifold import TSNE

from agentguard.analysis.briefs import Brief
from agentguard.analysis.goals.catalog import LEAST_NEW_GOAL, Goal
from agentguard.analysis.results import Comparison, Difference, Finding, GoalSummary, Rate
from agentguard.errors import InputError
from agentguard.traces.conversation import iso
from agentguard.traces.formats.times import seconds_of

_FALSE_ALARM = 0.025
_EXAMPLES = 3
_LIKELY_FAILED = 0.85
_SETTLED = ("finished", "unfinished", "handed off")


def rate(outcomes: Iterable[bool]) -> Rate | None:
    listed = list(outcomes)
    if not (n := len(listed)):
        return None
    low, high = binomtest(sum(listed), n).proportion_ci(method="wilson")
    return Rate(value=sum(listed) / n, low=low, high=high, n=n)


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), 4) if known else None


def completion_of(findings: Iterable[Finding]) -> Rate | None:
    settled = (f for f in findings if f.status in _SETTLED and f.complete is not None)
    return rate(finding.status == "finished" for finding in settled)


def _by_goal(findings: Iterable[Finding]) -> dict[int, list[Finding]]:
    groups: dict[int, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.goal, []).append(finding)
    return groups


def _likely_failed(finding: Finding) -> bool:
    if finding.success is not None:
        return not finding.success
    return finding.failure_risk > _LIKELY_FAILED and bool(finding.signs)


def _map(goals: Sequence[Goal]) -> list[list[float]]:
    if len(goals) < 4:
        return [[(at + 1) / (len(goals) + 1), 0.5] for at in range(len(goals))]
    layout = TSNE(perplexity=min(8, len(goals) / 2), method="exact", max_iter=400, random_state=0)
    places = layout.fit_transform(np.array([goal.centroid for goal in goals]))
    scaled: list[list[float]] = (
        (places - places.min(0)) / (np.ptp(places, axis=0) + 1e-9)
    ).tolist()
    return scaled


def summarise(
    goals: Sequence[Goal], findings: Sequence[Finding], briefs: Sequence[Brief]
) -> list[GoalSummary]:
    groups, openings = _by_goal(findings), {brief.id: brief.opening for brief in briefs}
    present = [goal for goal in goals if goal.id in groups]
    summaries = []
    for goal, (x, y) in zip(present, _map(present), strict=True):
        own = groups[goal.id]
        typical = {openings[f.id]: f.id for f in sorted(own, key=lambda f: (-f.fit, f.id))[:50]}
        trees = [finding.tree for finding in own if finding.tree]
        summaries.append(
            GoalSummary(
                id=goal.id,
                name=goal.name,
                is_new=goal.is_new,
                conversations=len(own),
                unfinished=sum(finding.status == "unfinished" for finding in own),
                handed_off=sum(finding.status == "handed off" for finding in own),
                poor_fits=sum(finding.poor_fit for finding in own),
                likely_failures=sum(map(_likely_failed, own)),
                completion=completion_of(own),
                success=rate(finding.success for finding in own if finding.success is not None),
                escalations=sum(finding.escalations for finding in own),
                confidence=mean_of(finding.confidence for finding in own),
                leaf_count=mean_of(tree["leaf_count"] for tree in trees),
                best_logprob=mean_of(tree["best_logprob"] for tree in trees),
                examples=list(typical)[:_EXAMPLES],
                example_ids=list(typical.values())[:_EXAMPLES],
                x=round(x, 3),
                y=round(y, 3),
            )
        )
    failed = Counter(f.goal for f in findings if f.status == "unfinished" or f.success is False)
    return sorted(summaries, key=lambda goal: (-failed[goal.id], -goal.conversations, goal.id))


def sides(briefs: Sequence[Brief], spec: str) -> tuple[str, str, list[int | None]]:
    """The two sides' names, and each conversation's side. `spec` is a time, or OLD,NEW versions."""
    versions = [version.strip() for version in spec.split(",")]
    known = sorted({brief.version for brief in briefs if brief.version})
    places: list[int | None]
    if len(versions) == 2:
        names = versions[0], versions[1]
        places = [versions.index(b.version) if b.version in versions else None for b in briefs]
        hint = f"the versions are {', '.join(known[:10]) or 'not recorded'}"
    else:
        moment = seconds_of(spec)
        if moment is None:
            raise InputError(f"{spec!r} is no date to compare by: write it as 2026-12-31.")
        day = iso(moment).removesuffix("T00:00:00Z")
        names = f"before {day}", f"from {day}"
        places = [None if brief.time is None else int(brief.time >= moment) for brief in briefs]
        hint = "only those with a time count"
    for side, name in enumerate(names):
        if side not in places:
            raise InputError(f"There is no conversation to compare for {name!r}: {hint}.")
    return *names, places


def compare(
    findings: Sequence[Finding],
    goals: Sequence[GoalSummary],
    before: str,
    after: str,
    places: list[int | None],
) -> Comparison:
    both = [
        [f for f, place in zip(findings, places, strict=True) if place == side] for side in (0, 1)
    ]
    old, new = map(_by_goal, both)
    totals = len(both[0]), len(both[1])
    differences = [_difference(None, "all", both[0], both[1], totals, _FALSE_ALARM)]
    # Each goal is one more chance of a false alarm, so they share one allowance.
    each = _FALSE_ALARM / len(goals)
    by_goal = [
        _difference(g.id, g.name, old.get(g.id, []), new.get(g.id, []), totals, each) for g in goals
    ]
    differences += sorted(
        by_goal, key=lambda d: (not (d.dropped or d.appeared), d.change[2] if d.change else 1)
    )
    return Comparison(before=before, after=after, differences=differences)


def _difference(
    goal: int | None,
    name: str,
    old: list[Finding],
    new: list[Finding],
    totals: tuple[int, int],
    doubt: float,
) -> Difference:
    before, after, change, dropped = completion_of(old), completion_of(new), None, False
    if before and after:
        gap = after.value - before.value
        low = gap - math.hypot(after.value - after.low, before.high - before.value)
        change = gap, low, gap + math.hypot(after.high - after.value, before.value - before.low)
        wins = round(before.value * before.n), round(after.value * after.n)
        dropped = hypergeom.cdf(wins[1], before.n + after.n, sum(wins), after.n) < doubt
    # A few strays always land on a new goal, so its share need only have been tiny.
    was_absent = len(old) / totals[0] < len(new) / totals[1] / 10 and len(new) >= LEAST_NEW_GOAL
    appeared = (
        was_absent and hypergeom.cdf(len(old), sum(totals), len(old + new), totals[0]) < doubt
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
    differences = comparison.differences if comparison else []
    appeared = [goal.name for goal in goals if goal.is_new] + [
        d.name for d in differences if d.appeared
    ]
    return [
        *(
            f"Completion dropped for {d.name}: {d.before}, then {d.after}."
            for d in differences
            if d.dropped
        ),
        *(f"A new goal appeared: {name}." for name in dict.fromkeys(appeared)),
    ]
