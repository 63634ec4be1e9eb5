"""Ranking conversations by how likely they are to have failed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.feature_extraction import DictVectorizer

from agentguard.analysis.briefs import Brief
from agentguard.analysis.failures.neighbours import Comparison, tf_idf
from agentguard.analysis.failures.outcome_model import Evidence, learn_outcomes
from agentguard.analysis.failures.symptoms import WORKED_AROUND, Symptom
from agentguard.analysis.failures.trails import Trail, Trails
from agentguard.analysis.results import RiskMethod
from agentguard.triage.kinds import KINDS

_HIGH_RANK = 0.85
_LIKELY = 0.5
_UNUSUAL = 0.45
"""A centred rank above this is in the top 5%."""
_GUARD_KINDS = ("broken_rule", "corrected_argument", "rejected_call", "wrong_action")
_WEIGHTS = {
    "other tools": 0.5,
    "characters": 0.5,
    "lasting errors": 1,
    "errors": 0.5,
    "repeats": 1,
    "last call failed": 0.5,
    "gave up": 0.5,
    "false success": 1,
    "unfinished": 2,
    "escalations": 0.5,
    "objections": 1,
}
"""The weight of each measure in the ranking that needs no outcomes."""
_UNLIKE, _ALIKE = 0.15, 0.4
"""Cosines between requests, below and above which neighbours tell nothing and all they can."""


class Risks(NamedTuple):
    """Each conversation's risk of having failed, and the signs of failure that it shows."""

    values: Any
    signs: list[list[str]]
    method: RiskMethod

    def is_high(self, at: int) -> bool:
        """Return whether the conversation at this index probably failed."""
        least = _HIGH_RANK if self.method == "rank" else _LIKELY
        return bool(self.values[at] > least and self.signs[at])


class Observations(NamedTuple):
    """All that is known about the conversations besides their outcomes, in one order."""

    briefs: Sequence[Brief]
    trails: Trails
    requests: Any
    """A unit vector of each request."""
    comparison: Comparison
    symptoms: Sequence[Sequence[Symptom]]
    escalations: Sequence[int]
    unfinished: Sequence[bool]


def failure_risks(seen: Observations, known: Any, failed: Any) -> Risks:
    """Rank the conversations from 0 to 1 or, given enough outcomes, estimate probabilities.

    `known` has the indexes of the conversations with an outcome, in a random order, and `failed`
    says which of those failed.
    """
    measures = _measures(seen)
    ranks = {name: (rankdata(v) - 0.5) / len(v) - 0.5 for name, v in measures.items()}
    score = _first_score(ranks, seen.comparison.similarity)
    unusual = {
        "long": ranks["messages"] > _UNUSUAL,
        "unusual tools for its goal": ranks["other tools"] > _UNUSUAL,
        "repeated calls": np.greater(measures["repeats"], 0),
        "doubtful steps": np.greater(seen.escalations, 0),
    }
    signs = [
        [sign for sign, marks in unusual.items() if marks[at]] + [KINDS[s.kind].sign for s in own]
        for at, own in enumerate(seen.symptoms)
    ]
    signs = [list(dict.fromkeys(own)) for own in signs]
    if seen.trails.actions.nnz:
        evidence = Evidence(
            score / (score.std() or 1),
            np.array(list(ranks.values()), np.float32).T,
            seen.requests,
            tf_idf(seen.trails.actions),
            tf_idf(DictVectorizer().fit_transform(map(_write_terms, seen.trails.each))),
            tf_idf(seen.trails.closings),
        )
        if learned := learn_outcomes(evidence, known, failed):
            method: RiskMethod = "learned" if learned.is_better else "calibrated rank"
            for at in np.flatnonzero(learned.probabilities > _LIKELY) if learned.is_better else ():
                signs[at] = signs[at] or ["like conversations that failed"]
            return Risks(learned.probabilities, signs, method)
    return Risks(rankdata(score) / (len(score) + 1), signs, "rank")


def _first_score(ranks: dict[str, Any], similarity: Any) -> Any:
    """Add up the ranks. Where no other request is much alike, length stands in for neighbours."""
    trust = np.clip((similarity - _UNLIKE) / (_ALIKE - _UNLIKE), 0, 1)
    score = trust * (1.5 * ranks["other writes"] + 0.75 * ranks["missing tools"])
    score += (1 - trust) * ranks["messages"]
    return (score + sum(weight * ranks[name] for name, weight in _WEIGHTS.items())).round(9)


def _measures(seen: Observations) -> dict[str, Any]:
    briefs, trails, compared = seen.briefs, seen.trails.each, seen.comparison

    def count(*kinds: str, least: float = 0) -> list[int]:
        return [sum(s.kind in kinds and s.strength >= least for s in own) for own in seen.symptoms]

    return {
        "other writes": compared.other_writes,
        "other tools": compared.other_tools,
        "missing tools": compared.missing_tools,
        "missing writes": compared.missing_writes,
        "extra writes": compared.extra_writes,
        "other length": compared.other_length,
        "messages": [brief.size for brief in briefs],
        "characters": [trail.characters for trail in trails],
        "user turns": [trail.user_turns for trail in trails],
        "calls": [trail.tools.total() for trail in trails],
        "writes": [trail.writes.total() for trail in trails],
        "errors": count("tool_error"),
        "lasting errors": count("tool_error", least=WORKED_AROUND),
        "empty results": count("empty_result"),
        "invented values": count("invented_value"),
        "repeats": [brief.repeats for brief in briefs],
        "last call failed": [trail.last_call_failed for trail in trails],
        "handed off": [brief.handed_off for brief in briefs],
        "gave up": [brief.gave_up for brief in briefs],
        "false success": count("false_success"),
        "unfinished": seen.unfinished,
        "escalations": seen.escalations,
        "objections": count(*_GUARD_KINDS),
    }


def _write_terms(trail: Trail) -> dict[str, int]:
    terms = [f"{tool} {n}" for tool, count in trail.writes.items() for n in range(min(count, 10))]
    return dict.fromkeys([*(terms or ["none"]), str(min(trail.writes.total(), 6))], 1)
