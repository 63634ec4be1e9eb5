"""Notes on what a reader must know before trusting the figures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from agentguard.analysis.briefs import Brief
from agentguard.analysis.results import Finding, GoalSummary
from agentguard.messages import Json

_FEWEST_GIVEN_UP = 5


class Note(NamedTuple):
    """A sentence for the reader of an analysis."""

    wording: str
    quotation: str = ""
    """Text for the `{}` in the wording. It can hold a user's words or id, so it is never stored."""


def notes_on(
    findings: Sequence[Finding],
    briefs: Sequence[Brief],
    goals: Sequence[GoalSummary],
    outcome_ids: Mapping[str, str | None],
    trees: Mapping[int, Json | None],
) -> Iterator[Note]:
    """Yield the notes that apply. `outcome_ids` maps given outcomes' ids to stored ids, or None."""
    if recent := sum(finding.status == "ongoing" for finding in findings):
        yield Note(
            f"{recent:,} may still be going on, and are in no rate. "
            "To count them as over, give --idle-minutes 0."
        )
    # If the agent often gives up in the same words, those are learned as a way to finish.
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
    if unmatched := [id for id, stored in outcome_ids.items() if stored not in ids]:
        example = f", such as {unmatched[0]!r}"
        yield Note(f"{len(unmatched):,} outcomes name no conversation{{}}.", example)
    if missing := sum(tree is None for tree in trees.values()):
        yield Note(f"{missing:,} conversations had no answer, or were too long for a tree.")
