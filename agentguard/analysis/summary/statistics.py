"""Rates and counts for each goal, from the findings about its conversations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from scipy.stats import binomtest
from sklearn.manifold import TSNE

from agentguard.analysis.briefs import Brief
from agentguard.analysis.goals.catalog import Goal
from agentguard.analysis.results import Finding, GoalSummary, Rate
from agentguard.triage.tally import Tally, worst_first

_EXAMPLES = 3
_SETTLED = ("finished", "unfinished", "handed off")


def rate(outcomes: Iterable[bool]) -> Rate | None:
    """Return the share of True values with its 95% interval, or None if there are no values."""
    listed = list(outcomes)
    if not (n := len(listed)):
        return None
    low, high = binomtest(sum(listed), n).proportion_ci(method="wilson")
    return Rate(value=sum(listed) / n, low=low, high=high, n=n)


def mean_of(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are not None, if there are any."""
    known = [value for value in values if value is not None]
    return round(fmean(known), 4) if known else None


def completion_of(findings: Iterable[Finding]) -> Rate | None:
    """Return the share that finished, among conversations that are over and could be judged."""
    settled = (f for f in findings if f.status in _SETTLED and f.complete is not None)
    return rate(finding.status == "finished" for finding in settled)


def success_of(findings: Iterable[Finding]) -> Rate | None:
    """Return the share that succeeded, among conversations with a known outcome."""
    return rate(finding.success for finding in findings if finding.success is not None)


def by_goal(findings: Iterable[Finding]) -> dict[int, list[Finding]]:
    """Group findings by their goal's id."""
    groups: dict[int, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.goal, []).append(finding)
    return groups


def _map_places(goals: Sequence[Goal]) -> list[list[float]]:
    """Place the goals on a unit square, so that similar goals are close."""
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
    """Summarise each goal that has conversations, those with the most failures first."""
    groups, openings = by_goal(findings), {brief.id: brief.opening for brief in briefs}
    present = [goal for goal in goals if goal.id in groups]
    tallies = {id: Tally((f.status, f.success) for f in own) for id, own in groups.items()}
    summaries = []
    for goal, (x, y) in zip(present, _map_places(present), strict=True):
        own = groups[goal.id]
        typical = {openings[f.id]: f.id for f in sorted(own, key=lambda f: (-f.fit, f.id))[:50]}
        trees = [finding.tree for finding in own if finding.tree]
        summaries.append(
            GoalSummary(
                id=goal.id,
                name=goal.name,
                topic=goal.topic,
                is_new=goal.is_new,
                conversations=len(own),
                unfinished=sum(finding.status == "unfinished" for finding in own),
                handed_off=sum(finding.status == "handed off" for finding in own),
                poor_fits=sum(finding.poor_fit for finding in own),
                likely_failures=sum(finding.likely_failed for finding in own),
                failed=tallies[goal.id].with_outcome(False),
                went_wrong=tallies[goal.id].went_wrong,
                health=tallies[goal.id].health,
                completion=completion_of(own),
                success=success_of(own),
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
    by_id = {summary.id: summary for summary in summaries}
    return [by_id[id] for id in worst_first({id: tallies[id] for id in by_id})]
