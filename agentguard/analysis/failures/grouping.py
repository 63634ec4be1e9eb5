"""Grouping the symptoms that recur into issues, and estimating the harm that each one does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import binom, hypergeom

from agentguard.analysis.failures.symptoms import Symptom
from agentguard.store.issues import Occurrence
from agentguard.traces.conversation import digest
from agentguard.triage.issues import Pattern
from agentguard.triage.kinds import COMPARISONS, KINDS

FEWEST_CONVERSATIONS = 3
MOST_ISSUES = 50
_MOST_CANDIDATES = 300
_GUESS_WORTH = 5
"""A kind's severity counts as much as this many known outcomes."""
_FALSE_ALARM = 0.05
_FEWEST_TO_COMPARE = 10
_SAME_CONVERSATIONS = 0.9
_WITHOUT_CAUSE = {"failing_tool": 0.35, "failing_goal": 0.2}
"""An issue that says where failures gather, and not why, is harder to act on and counts less."""

_Key = tuple[str, str, str]


def group_into_issues(
    ids: Sequence[str], symptoms: Sequence[Sequence[Symptom]], outcomes: Any
) -> tuple[dict[str, Pattern], list[Occurrence]]:
    """Return the issues by id, and where they occur.

    `outcomes` has 1 for each conversation that failed, 0 if it succeeded, and otherwise NaN. The
    issue that accounts for most failures is taken first. Each later issue is credited only with
    what the earlier ones leave unexplained, so that the top three are three different problems.
    """
    groups = _groups(symptoms)
    tests = sum(kind in COMPARISONS for kind, _, _ in groups)
    candidates = {}
    for key, members in groups.items():
        rows = np.array(list(members))
        if key[0] not in COMPARISONS or _fails_more(outcomes, rows, _FALSE_ALARM / tests):
            strengths = np.array([symptom.strength for symptom in members.values()])
            candidates[key] = rows, _blame(key[0], strengths, outcomes, rows)

    patterns, occurrences, unexplained = dict[str, Pattern](), [], np.ones(len(ids))

    def weights_of(key: _Key) -> Any:
        rows, blame = candidates[key]
        return blame * unexplained[rows] * _WITHOUT_CAUSE.get(key[0], 1)

    def repeats(key: _Key, listed: Any) -> bool:
        """An issue with no cause adds nothing if one that is listed has its conversations."""
        rows = candidates[key][0]
        return key[0] in COMPARISONS and np.isin(rows, listed).mean() >= _SAME_CONVERSATIONS

    largest = sorted(candidates, key=lambda key: -weights_of(key).sum())[:_MOST_CANDIDATES]
    while largest and len(patterns) < MOST_ISSUES:
        key = max(largest, key=lambda key: weights_of(key).sum())
        (rows, blame), id = candidates[key], digest(key)[:12]
        largest = [other for other in largest if other != key and not repeats(other, rows)]
        weights = weights_of(key).round(4).tolist()
        unexplained[rows] *= 1 - blame
        patterns[id] = Pattern(kind=key[0], tool=key[1], detail=key[2])
        for (row, symptom), weight in zip(groups[key].items(), weights, strict=True):
            occurrences.append(Occurrence(ids[row], id, symptom.message, weight))
    return patterns, occurrences


def _groups(symptoms: Sequence[Sequence[Symptom]]) -> dict[_Key, dict[int, Symptom]]:
    """Return, for each issue, its strongest symptom in each conversation that has it."""
    groups: defaultdict[_Key, dict[int, Symptom]] = defaultdict(dict)
    spellings: dict[_Key, _Key] = {}
    for row, own in enumerate(symptoms):
        for symptom in own:
            key = symptom.kind, symptom.tool, symptom.detail
            members = groups[spellings.setdefault((*key[:2], key[2].lower()), key)]
            if row not in members or symptom.strength > members[row].strength:
                members[row] = symptom
    return {key: own for key, own in sorted(groups.items()) if len(own) >= FEWEST_CONVERSATIONS}


def _known_and_failed(outcomes: Any) -> tuple[int, int]:
    return int((outcomes >= 0).sum()), int((outcomes == 1).sum())


def _fails_more(outcomes: Any, rows: Any, alpha: float) -> bool:
    """Return whether these conversations fail more often than the others, by Fisher's test.

    If few others have an outcome, return whether these fail more often than they succeed.
    """
    (known, failed), (all_known, all_failed) = map(_known_and_failed, (outcomes[rows], outcomes))
    if all_known - known < _FEWEST_TO_COMPARE:
        # Audits may record only failures. Then a rate needs outcomes for much of the group.
        has_rate = failed < known or 2 * known >= len(rows)
        return bool(has_rate and binom.sf(failed - 1, known, 0.5) < alpha)
    return bool(failed and hypergeom.sf(failed - 1, all_known, all_failed, known) < alpha)


def _blame(kind: str, strengths: Any, outcomes: Any, rows: Any) -> Any:
    """For each conversation with an issue, estimate the chance that the issue made it fail."""
    own = outcomes[rows]
    (known, failed), (all_known, all_failed) = map(_known_and_failed, (own, outcomes))
    elsewhere = (all_failed - failed + 1) / (all_known - known + 2)
    # The failures beyond those that would have happened anyway, as a share of the conversations.
    excess = max(failed - known * elsewhere, 0)
    guesses = KINDS[kind].severity * strengths
    harm = (excess + _GUESS_WORTH * guesses.mean()) / (known + _GUESS_WORTH)
    # A success takes no blame, so the known failures carry the share of the known successes too.
    shares = np.where(own == 0, 0, np.where(own == 1, (known + 1) / (failed + 0.9), 1))
    return np.minimum(harm * shares * strengths / strengths.mean(), 1)
