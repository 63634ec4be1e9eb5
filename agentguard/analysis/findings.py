"""One finding for each conversation, from its goal, its ending and the guard's records."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from agentguard.analysis.briefs import Brief
from agentguard.analysis.completion.methods import Ending
from agentguard.analysis.failures.risk import failure_risks
from agentguard.analysis.goals.discovery import Discovered
from agentguard.analysis.repository import Recorded
from agentguard.analysis.results import Finding
from agentguard.messages import Json


def findings_of(
    briefs: Sequence[Brief],
    goals: Discovered,
    endings: Sequence[Ending],
    recorded: Recorded,
    trees: Mapping[int, Json | None],
) -> list[Finding]:
    assigned, outcomes = goals.assigned, recorded.outcomes
    doubts = [recorded.doubts.get(brief.id) for brief in briefs]
    escalations = [doubt.escalations if doubt else 0 for doubt in doubts]
    unfinished = [ending.status == "unfinished" for ending in endings]
    risks, signs = failure_risks(briefs, assigned.ids, escalations, unfinished, outcomes)
    return [
        Finding(
            id=brief.id,
            goal=assigned.ids[at],
            second_goal=goals.seconds.get(at),
            fit=round(float(assigned.fit[at]), 3),
            poor_fit=bool(assigned.poor[at]) or not brief.request,
            status=ending.status,
            complete=None if ending.chance is None else not unfinished[at],
            p_complete=None if ending.chance is None else round(ending.chance, 4),
            failure_risk=round(float(risks[at]), 4),
            signs=signs[at],
            success=outcomes.get(brief.id),
            escalations=escalations[at],
            confidence=getattr(doubts[at], "confidence", None),
            tree=trees.get(at),
            work_left=ending.work_left,
        )
        for at, (brief, ending) in enumerate(zip(briefs, endings, strict=True))
    ]
