"""Trying a risk model: fit it on some conversations, and compare it with confidence on the rest.

Everything that is chosen from labels is chosen here from the fitting conversations alone: the
model, each tool's own threshold, the limit on writes, and where the tests begin. That is what lets
Learn-then-Test certify the whole on the held-out conversations.
"""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
from sklearn.metrics import roc_auc_score

from agentguard.models.protocol import stable_hash
from agentguard.risk.fitting import Example, fit
from agentguard.risk.label import Label
from agentguard.risk.learn_then_test import SPREAD_OUT, RiskTest, Scored, Starts
from agentguard.risk.risk_model import RiskModel

_FITTING_SHARE = 0.6
_MAX_FITTING_LABELS = 4000
_LEAST_OF_EACH = 10
_RESAMPLES = 200
_REHEARSALS = 12
_WRITE_LIMITS = (None, 4, 2, 1)
_NEGLIGIBLE = 0.02


@dataclass
class Trial:
    """How a risk model did on the conversations that it was not fitted on.

    Attributes:
        summary: One or two sentences on the outcome, for the user.
        wins: Whether the model told right from wrong better than confidence, beyond chance.
        model: The model, unless there was too little to fit one on.
        tool_thresholds: The tools that have earned a threshold of their own.
        starts: Where the tests of the common threshold should begin.
        held_out: The labels that the model has not seen.
        scores: The model's scores for those labels, apart from pinned ones.
        standings: For each of those labels, the highest common threshold at which it would run.
    """

    summary: str
    wins: bool = False
    model: RiskModel | None = None
    tool_thresholds: dict[str, float] = field(default_factory=dict)
    starts: Starts = SPREAD_OUT
    held_out: Sequence[Label] = ()
    scores: Sequence[Scored] = ()
    standings: Sequence[Scored] = ()


def try_model(labels: Sequence[Label], risk: float, doubt: float) -> Trial:
    """Fit a model on part of the labels, which must all have evidence, and score the others.

    Args:
        labels: The labels.
        risk: The risk that the model will be certified for.
        doubt: The allowed chance that the model's certification is wrong.
    """
    fitting, held_out = _split(labels)
    calls = [label for label in fitting if label.evidence]
    for part in (calls, [label for label in held_out if not label.pinned]):
        wrong = sum(not label.correct for label in part)
        if min(wrong, len(part) - wrong) < _LEAST_OF_EACH:
            rare = "wrong" if 2 * wrong < len(part) else "right"
            return Trial(f"The labels hold too few {rare} writes to fit a model and to check it.")
    fitted = fit([Example(x.evidence or (), x.correct, x.conversation) for x in calls])
    model = fitted.model

    compared = [label for label in held_out if not label.pinned]
    scores = [
        label.scored._replace(score=model.score(label.evidence)) if label.evidence else label.scored
        for label in compared
    ]
    wins, summary = _compare(scores, [label.confidence for label in compared])
    summary = f"The model was fitted on {len(calls):,} labels. {summary}"
    if not wins:
        return Trial(summary)

    previews = zip(fitted.scores, fitted.familiar, strict=True)
    preview = [(x, score * familiar) for x, (score, familiar) in zip(calls, previews, strict=True)]
    preview += [(label, label.confidence) for label in fitting if not label.evidence]
    conversations = len({label.conversation for label in held_out})
    model.max_writes = _best_write_limit(preview, conversations, risk, doubt)
    limited = _within_limit(preview, model.max_writes)
    own = _earned_thresholds(limited, conversations, risk, doubt)
    starts = _starts([label.at_score(score, own) for label, score in limited], risk)
    standings = [label.under(model, own) for label in held_out]
    return Trial(summary, True, model, own, starts, held_out, scores, standings)


Preview = Sequence[tuple[Label, float]]
"""The fitting labels, each with the score that a model which had not seen it would give."""


def _split(labels: Sequence[Label]) -> tuple[list[Label], list[Label]]:
    """Return the fitting and held-out labels. Splitting by hash makes every rerun the same."""
    conversations = defaultdict(list)
    for label in labels:
        conversations[label.conversation].append(label)
    fitting: list[Label] = []
    held_out: list[Label] = []
    for number, id in enumerate(sorted(conversations, key=stable_hash)):
        has_room = number < _FITTING_SHARE * len(conversations)
        part = fitting if has_room and len(fitting) < _MAX_FITTING_LABELS else held_out
        part += conversations[id]
    return fitting, held_out


def _compare(scores: Sequence[Scored], confidences: Sequence[float]) -> tuple[bool, str]:
    """Say whether the model's AUROC beats the confidence's in 95% of resampled conversations."""
    values, correct, conversations = map(np.array, zip(*scores, strict=True))
    names, group = np.unique(conversations, return_inverse=True)

    def aurocs(weights: object = None) -> list[float]:
        return [roc_auc_score(correct, s, sample_weight=weights) for s in (values, confidences)]

    # A Bayesian bootstrap over conversations: unlike resampling, it never leaves a class empty.
    rng = np.random.default_rng(0)
    draws = (aurocs(rng.exponential(size=len(names))[group]) for _ in range(_RESAMPLES))
    wins = fmean(ours > theirs for ours, theirs in draws) >= 0.95
    ours, theirs = aurocs()
    rival = "confidence alone" if len(set(confidences)) > 1 else "a score that never varies"
    luck = ", a lead that could be luck" if ours > theirs and not wins else ""
    return wins, (
        f"On {len(names):,} other conversations its AUROC is {ours:.2f}, against {theirs:.2f} for "
        f"{rival}{luck}."
    )


def _starts(rehearsal: Sequence[Scored], risk: float) -> Starts:
    """Return one start for the tests, a little stricter than the best threshold in `rehearsal`."""
    return [(0.8 * RiskTest(rehearsal, risk).strongest_share(), 1.0)]


def _within_limit(preview: Preview, limit: int | None) -> Preview:
    def is_past_it(label: Label) -> bool:
        return limit is not None and any(w.earlier_writes >= limit for w in label.evidence or ())

    return [(label, 0.0 if is_past_it(label) else score) for label, score in preview]


def _best_write_limit(
    preview: Preview, conversations: int, risk: float, doubt: float
) -> int | None:
    """Return the limit on a conversation's unasked writes under which the most writes would run.

    The test must allow for all writes of the longest conversation being wrong together. With few
    labels, asking about a conversation's later writes is better than certifying nothing.
    """
    best, most = None, -1.0
    for limit in _WRITE_LIMITS:
        coverage = _expected_coverage(_within_limit(preview, limit), {}, conversations, risk, doubt)
        if coverage > most + _NEGLIGIBLE:
            best, most = limit, coverage
    return best


def _expected_coverage(
    preview: Preview, own: Mapping[str, float], conversations: int, risk: float, doubt: float
) -> float:
    """Return the mean share of writes that run unasked, over simulated certifications.

    Each simulation draws `conversations` of the preview's conversations at random.
    """
    rehearsal = [label.at_score(score, own) for label, score in preview]
    grouped = defaultdict(list)
    for action in rehearsal:
        grouped[action.conversation].append(action)
    rng, starts, coverages = random.Random(0), _starts(rehearsal, risk), []
    for _ in range(_REHEARSALS):
        drawn = enumerate(rng.choices(list(grouped.values()), k=min(conversations, 10_000)))
        actions = (Scored(a.score, a.correct, str(n)) for n, group in drawn for a in group)
        threshold = RiskTest(actions, risk).lowest_threshold(doubt, starts) or 2
        coverages.append(fmean(action.score >= threshold for action in rehearsal))
    return fmean(coverages)


def _earned_thresholds(
    preview: Preview, conversations: int, risk: float, doubt: float
) -> dict[str, float]:
    """Return a threshold for each tool whose own labels keep the risk, with room to spare.

    A tool's threshold is left out if it would make the certification of the whole less likely.
    """
    by_tool = defaultdict(list)
    for label, score in preview:
        if len(label.tools) == 1 and label.tools[0] and not label.pinned:
            by_tool[label.tools[0]].append(label.scored._replace(score=score))
    earned: dict[str, float] = {}
    if len(by_tool) < 2:
        return earned
    enough = _expected_coverage(preview, earned, conversations, risk, doubt) - _NEGLIGIBLE
    for tool, actions in sorted(by_tool.items()):
        lowest = RiskTest(actions, risk).lowest_threshold(doubt / 5)
        if lowest is None:
            continue
        # The scores of a flawless tool crowd near 1, where the final model's could just miss.
        threshold = min(lowest, round(1 - risk, 2))
        # The held-out test cannot tighten this threshold, so a near miss would certify nothing.
        if fmean(not a.correct for a in actions if a.score >= threshold - 1e-9) > risk / 3:
            continue
        proposed = earned | {tool: threshold}
        if _expected_coverage(preview, proposed, conversations, risk, doubt) >= enough:
            earned = proposed
    return earned
