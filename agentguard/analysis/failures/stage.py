"""The stage of the analysis that finds failures: each conversation's risk, and the issues."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from agentguard.analysis.briefs import Brief
from agentguard.analysis.completion.methods import Ending
from agentguard.analysis.corpus import Corpus
from agentguard.analysis.failures.grouping import group_into_issues
from agentguard.analysis.failures.guard_records import recorded_symptoms
from agentguard.analysis.failures.neighbours import compare_with_neighbours, tf_idf
from agentguard.analysis.failures.risk import Observations, Risks, failure_risks
from agentguard.analysis.failures.symptoms import Symptom
from agentguard.analysis.failures.trails import Trail
from agentguard.analysis.hand_offs import is_hand_off
from agentguard.analysis.options import Options
from agentguard.analysis.results import Finding
from agentguard.store import Store
from agentguard.store.issues import Occurrence
from agentguard.store.totals import GuardTotals
from agentguard.traces.conversation import digest
from agentguard.triage.issues import EXAMPLES, Cell, Example, Issue, Pattern, Timeline, rank_issues
from agentguard.triage.tally import NO_REQUEST


class Failures(NamedTuple):
    """Each conversation's risk, the issues by id, and where those occur."""

    risks: Risks
    patterns: dict[str, Pattern]
    occurrences: list[Occurrence]


def find_failures(
    store: Store,
    corpus: Corpus,
    goals: Sequence[int],
    endings: Sequence[Ending],
    guard_totals: Mapping[str, GuardTotals],
    outcomes: Mapping[str, bool],
    options: Options,
) -> Failures:
    """Rank the conversations and find the issues. `goals` and `endings` follow the corpus."""
    options.progress("Finding failures")
    ids, trails = corpus.ids, corpus.trails.each
    order = np.argsort([digest([options.seed, id]) for id in ids])
    requests = tf_idf(corpus.trails.requests)
    comparison = compare_with_neighbours(trails, requests, order)
    last_messages = {id: trail.last_message for id, trail in zip(ids, trails, strict=True)}
    recorded = recorded_symptoms(store.database, options.agent, last_messages)
    # An agent whose logs show no write at all may act through something that is not logged.
    has_writes = any(trail.writes for trail in trails)
    symptoms = []
    for at, (brief, trail, ending) in enumerate(zip(corpus.briefs, trails, endings, strict=True)):
        own = [s for s in trail.symptoms if has_writes or s.kind != "false_success"]
        own += [*recorded.get(brief.id, ()), *_of_ending(brief, trail, ending)]
        if ending.status in ("finished", "unknown"):  # Otherwise the ending explains the writes.
            own += [s for s in comparison.symptoms.get(at, ()) if not is_hand_off(s.tool)]
        symptoms.append(own)

    failed = np.array([not outcomes[id] if id in outcomes else np.nan for id in ids], float)
    known = order[failed[order] >= 0]
    seen = Observations(
        corpus.briefs,
        corpus.trails,
        requests,
        comparison,
        symptoms,
        [guard_totals.get(id, GuardTotals()).escalations for id in ids],
        [ending.status == "unfinished" for ending in endings],
    )
    risks = failure_risks(seen, known, failed[known] == 1)
    if len(known):
        for own, trail, goal in zip(symptoms, trails, goals, strict=True):
            own += _groups_to_compare(trail, goal)
    return Failures(risks, *group_into_issues(ids, symptoms, failed))


def _of_ending(brief: Brief, trail: Trail, ending: Ending) -> Iterator[Symptom]:
    if ending.status == "handed off":
        calls = (place for tool, place in trail.places.items() if is_hand_off(tool))
        yield Symptom("hand_off", next(calls, trail.last_reply))
    elif brief.gave_up and ending.status not in ("ongoing", "waiting"):
        yield Symptom("gave_up", trail.last_reply)
    if ending.status == "unfinished":
        kind = "abandoned" if trail.last_speaker == "assistant" else "unanswered"
        yield Symptom("never_answered" if trail.last_reply < 0 else kind, trail.last_message)


def _groups_to_compare(trail: Trail, goal: int) -> Iterator[Symptom]:
    """Name the conversation's goal and writes. Each is an issue only if it fails too often."""
    if goal != NO_REQUEST:
        last_write = max((trail.places[tool] for tool in trail.writes), default=trail.last_reply)
        yield Symptom("failing_goal", max(last_write, 0), detail=str(goal))
    for tool in trail.writes:
        if not is_hand_off(tool):
            yield Symptom("failing_tool", trail.places[tool], tool)


def ranked_issues(
    failures: Failures,
    findings: Sequence[Finding],
    times: Mapping[str, float],
    goal_names: Mapping[int, str],
) -> list[Issue]:
    """Count and rank the issues, as the dashboard does from the store. `times` is by id."""
    by_id = {finding.id: finding for finding in findings if finding.id in times}
    moments = [times[id] for id in by_id]
    timeline = Timeline(min(moments, default=0), max(moments, default=0))

    def cell(issue: str, finding: Finding, weight: float) -> Cell:
        period, success = timeline.period_of(times[finding.id]), finding.success
        return Cell(issue, finding.goal, period, 1, success is True, success is False, weight)

    cells, places = [cell("", finding, 0) for finding in by_id.values()], defaultdict(list)
    for id, issue_id, message, weight in failures.occurrences:
        if id in by_id:
            cells.append(cell(issue_id, by_id[id], weight))
            places[issue_id].append((weight, id, message))
    issues = rank_issues(failures.patterns, cells, timeline, goal_names)
    for issue in issues:
        clearest = heapq.nlargest(EXAMPLES, places[issue.id])
        issue.examples = [Example(conversation=id, message=at) for _, id, at in clearest]
    return issues
