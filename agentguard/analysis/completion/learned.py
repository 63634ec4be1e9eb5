"""The "learned" method: a classifier that tells whole conversations from cut-off copies.

It needs no labels, because most logged conversations are finished and a cut-off copy is not.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from agentguard.analysis.briefs import dialogue
from agentguard.analysis.completion.features import FEATURE_COUNT, EndFeatures, feature_rows
from agentguard.errors import InputError
from agentguard.messages import Json

FEWEST_TRAINED = 20
MOST_TRAINED = 4000
FOLDS = 4
_RECOGNISABLE = 0.3
"""The least share of whole conversations that must outscore 90% of the cut-off copies."""
_ROUNDS = ((0.01, 0.47), (0.1, 0.25), (0.3, 0.2), (1.5, 0))
"""For each round: its C, and the score below which the next round omits a whole conversation."""


@dataclass
class EndingModel:
    """A logistic regression that scores how much a conversation looks finished."""

    weights: Any
    bias: float

    def probabilities(self, rows: Any) -> Any:
        """Score rows of `feature_rows`, taking finished and unfinished as equally common."""
        return expit(rows @ self.weights + self.bias)

    def probability(self, messages: Iterable[Json]) -> float:
        """Score one conversation, taking finished and unfinished as equally common."""
        said = dialogue(messages)
        return float(self.probabilities(feature_rows([(said, len(said))]))[0])

    def to_json(self) -> Json:
        """Return the form that a store keeps, without the weights that are close to 0."""
        places = np.flatnonzero(np.abs(self.weights) > 1e-3)
        values = self.weights[places].astype(float).round(4).tolist()
        return {"version": 2, "bias": self.bias, "places": places.tolist(), "values": values}

    @classmethod
    def from_json(cls, stored: Json) -> EndingModel:
        """Read what `to_json` gave. Version 1 lacks the last features, whose weights are then 0."""
        if stored["version"] > 2:
            raise InputError("The completion model is from a newer agentguard: upgrade.")
        weights = np.zeros(FEATURE_COUNT)
        weights[stored["places"]] = stored["values"]
        return cls(weights, stored["bias"])


def _fit(features: EndFeatures) -> EndingModel:
    """Fit a model in several rounds, each less regularised than the last.

    Some logged conversations are themselves unfinished. The early fits are too regularised to
    memorise those conversations, which therefore score low and are left out of the next round.
    """
    whole = features.whole[~features.broken_off()]
    rows = sparse.vstack([whole, features.cut], format="csr")
    used = np.unique(rows.indices)
    is_whole = np.arange(rows.shape[0]) < whole.shape[0]
    rows, kept = rows[:, used], np.ones(len(is_whole), bool)
    for strength, bar in _ROUNDS:
        strength *= max(1, (300 / whole.shape[0]) ** 0.75)
        model = LogisticRegression(
            C=strength, solver="liblinear", class_weight="balanced", random_state=0
        )
        model.fit(rows[kept], is_whole[kept])
        doubted = is_whole & (model.predict_proba(rows)[:, 1] < bar)
        if doubted.sum() < 0.75 * is_whole.sum():
            kept = ~doubted
    weights = np.zeros(FEATURE_COUNT)
    weights[used] = model.coef_[0]
    return EndingModel(weights, float(model.intercept_[0]))


def _with_prior(chances: Any, prior: float) -> Any:
    return expit(logit(chances) + logit(prior))


def _finished_share(chances: Any) -> float:
    """Estimate, by expectation-maximisation, the share of the logs that is finished."""
    share = 0.5
    for _ in range(30):
        share = float(np.clip(_with_prior(chances, share).mean(), 0.3, 0.9))
    return share


class CompletionScores(NamedTuple):
    """The result of judging completion, whichever method was used."""

    probabilities: Any = None
    """For each conversation, the probability that it is complete. None if there is a `problem`."""
    model: EndingModel | None = None
    f1: float | None = None
    """How well the model tells whole conversations from cuts, on ones that it did not train on."""
    problem: str | None = None
    """Why completion could not be judged."""
    work_left: Mapping[int, str] = {}
    """How an end-tag model expects each unfinished conversation to go on, by its index."""


def score_by_logs(
    features: EndFeatures, ids: Sequence[str], folds: Any, trained: Any
) -> CompletionScores:
    """Score each conversation with a model that was trained on the other folds.

    `folds` has each conversation's fold, and the mask `trained` selects those to learn from.
    """
    places = {id: at for at, id in enumerate(ids)}
    owners = np.array([places[cut.owner] for cut in features.cuts], np.intp)
    features = features.only(np.ones(len(ids), bool), trained[owners])
    whole, cut, owners = features.whole, features.cut, owners[trained[owners]]
    hard = np.array([cut.hard for cut in features.cuts], bool)
    count, fold_count = len(set(owners)), len(set(folds[owners]))
    if count < FEWEST_TRAINED or fold_count < 2:
        return CompletionScores(
            problem=f"Completion needs {FEWEST_TRAINED} different conversations of more than one "
            f"message, and there are {count if fold_count > 1 else 'fewer'}."
        )
    chances, cut_chances, models = np.zeros(len(folds)), np.zeros(len(owners)), []
    for fold in np.unique(folds):
        held, held_cuts = folds == fold, folds[owners] == fold
        models.append(model := _fit(features.only(trained & ~held, ~held_cuts)))
        chances[held] = model.probabilities(whole[held])
        cut_chances[held_cuts] = model.probabilities(cut[held_cuts])
    rivals = cut_chances[hard] if hard.sum() >= FEWEST_TRAINED else cut_chances
    scores = np.r_[chances[trained], rivals]
    truth = np.arange(len(scores)) < trained.sum()
    if (chances[trained] > np.quantile(rivals, 0.9) + 1e-6).mean() < _RECOGNISABLE:
        return CompletionScores(
            problem="These conversations have no recognisable ending: they stop in the same way as "
            "copies that were cut off."
        )
    balance = np.where(truth, 1, truth.sum() / len(rivals))
    mean = EndingModel(
        np.mean([m.weights for m in models], 0), float(np.mean([m.bias for m in models]))
    )
    return CompletionScores(
        expit(logit(chances) + logit(_finished_share(chances)) + np.log(features.odds_factors)),
        mean,
        float(f1_score(truth, scores > 0.5, sample_weight=balance)),
    )
