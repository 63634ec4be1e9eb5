"""One finding for each conversation, from its goal, its ending and the guard's records."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from agentguard.analysis.briefs import Brief
from agentguard.analysis.completion.methods import Ending
from agentguard.analysis.failures.risk import Risks
from agentguard.analysis.goals.discovery import FoundGoals
from agentguard.analysis.results import Finding
from agentguard.messages import Json
from agentguard.store.totals import GuardTotals


def findings_of(
    briefs: Sequence[Brief],
    goals: FoundGoals,
    endings: Sequence[Ending],
    risks: Risks,
    guard_totals: Mapping[str, GuardTotals],
    outcomes: Mapping[str, bool],
    trees: Mapping[int, Json | None],
) -> list[Finding]:
    """Join what each stage found into one finding for each conversation, in the same order."""
    assigned = goals.assigned
    totals = [guard_totals.get(brief.id, GuardTotals()) for brief in briefs]
    return [
        Finding(
            id=brief.id,
            goal=assigned.ids[at],
            second_goal=goals.second_goals.get(at),
            fit=round(float(assigned.fit[at]), 3),
            poor_fit=bool(assigned.poor[at]),
            status=ending.status,
            complete=None if ending.p_complete is None else ending.status != "unfinished",
            p_complete=None if ending.p_complete is None else round(ending.p_complete, 4),
            failure_risk=round(float(risks.values[at]), 4),
            signs=risks.signs[at],
            success=outcomes.get(brief.id),
            escalations=totals[at].escalations,
            confidence=totals[at].confidence,
            tree=trees.get(at),
            work_left=ending.work_left,
            likely_failed=not outcomes.get(brief.id, not risks.is_high(at)),
        )
        for at, (brief, ending) in enumerate(zip(briefs, endings, strict=True))
    ]
