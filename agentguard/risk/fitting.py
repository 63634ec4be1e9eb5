"""Fitting a risk model to labelled actions. This is the only part that needs scikit-learn."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from agentguard.risk.evidence import Evidence
from agentguard.risk.lookups import UsualLookups
from agentguard.risk.risk_model import Node, RiskModel, tree_inputs

_FOLDS = 5
_FORESTS: dict[str, dict[str, Any]] = {
    "examples": {"n_estimators": 80, "max_leaf_nodes": 256},
    "patterns": {
        "n_estimators": 20,
        "max_leaf_nodes": 24,
        "max_features": 0.4,
        "min_impurity_decrease": 0.005,
        "min_samples_leaf": 5,
        "bootstrap": True,
    },
}
_MAX_KNOWN_FACTS = 50_000
_FAMILIAR_SHARE = 0.97


class Example(NamedTuple):
    """A labelled action, as the evidence about each of its writes."""

    writes: Sequence[Evidence]
    correct: bool
    conversation: str


class Fit(NamedTuple):
    """A model, and a preview of how it will treat conversations that it has not seen.

    Attributes:
        model: The model, fitted on every example.
        scores: Each example's score from trees that did not see its conversation.
        familiar: Whether each example was like the ones that those trees saw.
    """

    model: RiskModel
    scores: list[float]
    familiar: list[bool]


def fit(examples: Sequence[Example]) -> Fit:
    """Fit a model. The examples must hold right and wrong actions, and several conversations."""
    rows = [Example([w], e.correct, e.conversation) for e in examples for w in e.writes]
    writes = [row.writes[0] for row in rows]
    # Fit the regression on out-of-fold votes, because trees memorise their training examples.
    conversations = sorted({row.conversation for row in rows})
    fold_of = {conversation: n % _FOLDS for n, conversation in enumerate(conversations)}
    votes: list[dict[str, float]] = [{}] * len(rows)
    novelties = [0.0] * len(rows)
    for fold in set(fold_of.values()):
        trees = _grow_trees([row for row in rows if fold_of[row.conversation] != fold])
        for at, row in enumerate(rows):
            if fold_of[row.conversation] == fold:
                votes[at], novelties[at] = trees.votes(writes[at]), trees.novelty(writes[at])

    model = _grow_trees(rows)
    model.max_novelty = float(np.quantile(novelties, _FAMILIAR_SHARE, method="higher"))
    model.usual_lookups = UsualLookups.from_evidence((r.conversation, r.writes[0]) for r in rows)
    inputs = list(map(model.inputs, writes, votes))
    table = DictVectorizer(sparse=False).fit(inputs)
    regression = LogisticRegression().fit(table.transform(inputs), [row.correct for row in rows])
    weights = regression.coef_[0].round(4).tolist()
    model.weights = dict(zip(table.feature_names_, weights, strict=True))
    model.intercept = round(float(regression.intercept_[0]), 4)

    scores, familiar, start = [], [], 0
    for example in examples:
        own = slice(start, start := start + len(example.writes))
        scores.append(min(map(model.weigh, inputs[own])))
        familiar.append(max(novelties[own]) <= model.max_novelty)
    return Fit(model, scores, familiar)


def _grow_trees(rows: Sequence[Example]) -> RiskModel:
    """Return a model that has its trees and its known facts, and nothing else yet."""
    inputs = [tree_inputs(row.writes[0]) for row in rows]
    # A fact that is true in only one conversation can teach nothing about another conversation.
    pairs = {(row.conversation, f) for row, true in zip(rows, inputs, strict=True) for f in true}
    counts = Counter(sorted(fact for _, fact in pairs)).most_common(_MAX_KNOWN_FACTS)
    facts = [fact for fact, count in counts if count > 1] or [-1]
    column = {fact: at for at, fact in enumerate(facts)}
    cells = [(at, column[f]) for at, true in enumerate(inputs) for f in true if f in column]
    at_row, at_column = np.array(cells, dtype=np.int32).reshape(-1, 2).T
    ones: Any = np.ones(len(cells))
    matrix = csr_array((ones, (at_row, at_column)), shape=(len(rows), len(facts)))
    forests = {}
    for name, settings in _FORESTS.items():
        forest = ExtraTreesClassifier(**settings, random_state=0)
        forest.fit(matrix, [row.correct for row in rows])
        forests[name] = [_as_nodes(t.tree_, facts, forest.classes_) for t in forest.estimators_]
    return RiskModel.model_construct(forests=forests, known_facts=sorted(f for f, _ in counts))


def _as_nodes(tree: Any, facts: Sequence[int], classes: Any) -> list[Node]:
    shares_right = (tree.value[:, 0] @ classes).round(3).tolist()
    columns = tree.feature.tolist(), tree.children_left.tolist(), tree.children_right.tolist()
    return [
        (facts[feature], if_false, if_true) if if_true >= 0 else share
        for feature, if_false, if_true, share in zip(*columns, shares_right, strict=True)
    ]
