"""Learning from known outcomes which conversations fail.

The model is a Gaussian process that corrects the ranking made without outcomes. A conversation is
predicted from the labelled ones that resemble it. If none does, it stays near its first score.
The correction is used only if it does better on conversations that were held out.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression

FEWEST_OF_EACH = 10
"""How many failures, and how many successes, must be known before anything is learned."""

_MOST_LEARNED = 1500
_MOST_TUNED = 700
_MOST_HELD_OUT = 60
_BLOCK = 2000
_UNFAMILIAR, _FAMILIAR = 0.15, 0.5
"""Cosines with the nearest labelled request, between which the model is trusted more and more."""
_FIRST_SCORE_SHARES = 0.35, 0.01
"""How much of the first score is added to the model's, for an unfamiliar and a familiar request."""
_PROOF = 1.28
"""The gain in AUROC must exceed this many standard errors."""


class Evidence(NamedTuple):
    """What the model reads. Each field has a row for each conversation.

    Attributes:
        first_score: The score made without outcomes, with mean 0 and standard deviation 1.
        measures: Ranks of counts, such as the number of tool errors, from -0.5 to 0.5.
        requests: A unit vector of the user's first words.
        actions: A unit vector of the calls and their results.
        writes: A unit vector of the successful writes.
        closings: A unit vector of the last messages.
    """

    first_score: Any
    measures: Any
    requests: Any
    actions: Any
    writes: Any
    closings: Any

    def similarities(self, rows: Any, columns: Any) -> list[Any]:
        """Return one matrix for each way in which two conversations can be alike."""
        request, action, write, closing = (
            (vectors[rows] @ vectors[columns].T).toarray()
            for vectors in (self.requests, self.actions, self.writes, self.closings)
        )
        measure = self.measures[rows] @ self.measures[columns].T
        # A product is high only if both the request and what was done about it are alike.
        return [measure, action, closing, request * action, request * write, action**3]

    def trend(self, rows: Any, columns: Any) -> Any:
        """Return the part of the kernel that fits a straight line through the first score."""
        return 1 + np.outer(self.first_score[rows], self.first_score[columns]) / 16


class Learned(NamedTuple):
    """The probability that each conversation failed, and whether the model improved on the rank."""

    probabilities: Any
    is_better: bool


def learn_outcomes(evidence: Evidence, known: Any, failed: Any) -> Learned | None:
    """Estimate each conversation's probability of failure, or return None if that is impossible.

    `known` has the indexes of the conversations with an outcome, in a random order. `failed` says
    which of those failed. Their own probabilities are predicted without their own outcomes.
    """
    known, failed = known[:_MOST_LEARNED], failed[:_MOST_LEARNED]
    if min(failed.sum(), (~failed).sum()) < FEWEST_OF_EACH:
        return None
    scores = _predictions(evidence, known, failed.astype(float))
    if not (is_better := _is_better(scores[known], evidence.first_score[known], failed)):
        scores = evidence.first_score
    scaled = (scores / (scores.std() or 1))[:, None]
    curve = LogisticRegression().fit(scaled[known], failed)
    if curve.coef_[0, 0] <= 0:  # A falling curve would turn the ranking upside down.
        return None
    return Learned(curve.predict_proba(scaled)[:, 1], is_better)


def _predictions(evidence: Evidence, known: Any, target: Any) -> Any:
    similarities, trend = evidence.similarities(known, known), evidence.trend(known, known)
    tuned = np.s_[:_MOST_TUNED, :_MOST_TUNED]
    *weights, noise = _tune([s[tuned] for s in similarities], trend[tuned], target[:_MOST_TUNED])
    inverse = np.linalg.inv(trend + _mixed(weights, similarities) + noise * np.eye(len(known)))
    coefficients = inverse @ target

    count, known_requests = len(evidence.first_score), evidence.requests[known].T
    scores, nearest = np.zeros(count), np.zeros(count)
    unknown = np.setdiff1d(np.arange(count), known)
    for start in range(0, len(unknown), _BLOCK):
        rows = unknown[start : start + _BLOCK]
        kernel = evidence.trend(rows, known) + _mixed(weights, evidence.similarities(rows, known))
        scores[rows] = kernel @ coefficients
        nearest[rows] = (evidence.requests[rows] @ known_requests).toarray().max(1)

    # Labelled conversations can be closer to each other than the rest are to them, as when they
    # are all one customer's. Holding out those close ones too makes the test as hard as real use.
    cosines = (evidence.requests[known] @ known_requests).toarray()
    np.fill_diagonal(cosines, np.inf)
    reach = np.median(nearest[unknown]) + 1e-4 if len(unknown) else 2
    for at, row in enumerate(cosines):
        closest = np.argsort(-row, kind="stable")
        held = closest[: min((row > reach).sum(), _MOST_HELD_OUT, len(known) - 1)]
        errors = np.linalg.solve(inverse[np.ix_(held, held)], coefficients[held])
        scores[known[at]], nearest[known[at]] = target[at] - errors[0], row[closest[len(held)]]
    shares = np.interp(nearest, (_UNFAMILIAR, _FAMILIAR), _FIRST_SCORE_SHARES)
    return scores + shares * evidence.first_score


def _mixed(weights: Any, similarities: list[Any]) -> Any:
    return sum(weight * matrix for weight, matrix in zip(weights, similarities, strict=True))


def _tune(similarities: list[Any], trend: Any, target: Any) -> Any:
    """Return each similarity's weight and then the noise, by the greatest marginal likelihood."""
    parts = [*similarities, np.eye(len(target))]

    def loss(logarithms: Any) -> tuple[float, Any]:
        weights = np.exp(logarithms)
        factor = cho_factor(trend + _mixed(weights, parts))
        inverse = cho_solve(factor, parts[-1])
        coefficients = inverse @ target
        slope = np.outer(coefficients, coefficients) - inverse
        value = target @ coefficients / 2 + np.log(np.diag(factor[0])).sum()
        return value, -weights * [(slope * part).sum() / 2 for part in parts]

    start = np.log([0.02] * len(similarities) + [0.1])
    bounds = [(-9, 0)] * len(similarities) + [(-4, 0)]
    return np.exp(minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 12}).x)


def _is_better(new: Any, old: Any, failed: Any) -> bool:
    """Return whether `new` ranks failures clearly higher than `old` does, by DeLong's test."""
    gain, variance = 0.0, 0.0
    for side, sign in ((failed, 1), (~failed, -1)):
        # For each conversation of this side: the share of the other side that scores lower.
        new_share, old_share = (
            (rankdata(scores)[side] - rankdata(scores[side])) / (~side).sum()
            for scores in (new, old)
        )
        gain += sign * (new_share - old_share).mean() / 2
        variance += (new_share - old_share).var() / side.sum()
    return bool(gain > _PROOF * variance**0.5)
