"""What a reader must know before trusting the figures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from agentguard.analysis.briefs import Brief
from agentguard.analysis.results import Finding, GoalSummary
from agentguard.messages import Json

_FEWEST_GIVEN_UP = 5


class Note(NamedTuple):
    wording: str
    quotation: str = ""
    """Goes in the wording's braces. It can be a person's words or id, so it is never stored."""


def notes_on(
    findings: Sequence[Finding],
    briefs: Sequence[Brief],
    goals: Sequence[GoalSummary],
    outcome_homes: Mapping[str, str | None],
    trees: Mapping[int, Json | None],
) -> Iterator[Note]:
    if recent := sum(finding.status == "ongoing" for finding in findings):
        yield Note(f"{recent:,} may still be going on, and are in no rate: see --idle-minutes.")
    # A way of giving up that recurs is learned as an ending, and would hide behind a high rate.
    given_up = Counter(
        finding.goal
        for finding, brief in zip(findings, briefs, strict=True)
        if brief.gave_up and finding.status == "finished" and finding.success is None
    )
    if given_up.total() >= _FEWEST_GIVEN_UP:
        worst = max(goals, key=lambda goal: given_up[goal.id])
        yield Note(
            f"{given_up.total():,} count as finished though the agent's last words say that it "
            "could not do something{}: see --outcomes.",
            f", {given_up[worst.id]:,} of them in {worst.name!r}",
        )
    ids = {brief.id for brief in briefs}
    if strangers := [id for id, home in outcome_homes.items() if home not in ids]:
        example = f", such as {strangers[0]!r}"
        yield Note(f"{len(strangers):,} outcomes name no conversation{{}}.", example)
    if missing := sum(tree is None for tree in trees.values()):
        yield Note(f"{missing:,} conversations had no answer, or were too long for a tree.")
