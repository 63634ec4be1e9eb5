"""What a reader must know before trusting the figures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from agentguard.analysis.briefs import Brief
from agentguard.analysis.results import Finding, GoalSummary
from agentguard.store.store import forms_of
from agentguard.traces.conversation import Json

_FEWEST_GIVEN_UP = 5


def notes_on(
    findings: Sequence[Finding],
    briefs: Sequence[Brief],
    goals: Sequence[GoalSummary],
    outcome_ids: Iterable[str],
    trees: Mapping[int, Json | None],
) -> Iterator[str]:
    if recent := sum(finding.status == "ongoing" for finding in findings):
        yield f"{recent:,} may still be going on, and are in no rate: see --idle-minutes."
    # A way of giving up that recurs is learned as an ending, and would hide behind a high rate.
    given_up = Counter(
        finding.goal
        for finding, brief in zip(findings, briefs, strict=True)
        if brief.gave_up and finding.status == "finished" and finding.success is None
    )
    if given_up.total() >= _FEWEST_GIVEN_UP:
        worst = max(goals, key=lambda goal: given_up[goal.id])
        yield (
            f"{given_up.total():,} count as finished though the agent's last words say that it "
            f"could not do something, {given_up[worst.id]:,} of them in {worst.name!r}: "
            "see --outcomes."
        )
    ids = {brief.id for brief in briefs}
    if strangers := [id for id in outcome_ids if ids.isdisjoint(forms_of(id))]:
        yield f"{len(strangers):,} outcomes name no conversation, such as {strangers[0]!r}."
    if missing := sum(tree is None for tree in trees.values()):
        yield f"{missing:,} conversations had no answer, or were too long for a tree."
