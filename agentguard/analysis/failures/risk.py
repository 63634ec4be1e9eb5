"""Ranking conversations by how likely they are to have failed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.feature_extraction import FeatureHasher
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from agentguard.analysis.briefs import Brief
from agentguard.analysis.goals.clusters import Labels, members

_FEWEST_OF_EACH = 20
_UNUSUAL = 0.95
_SIGNS = (
    "long",
    "unusual tools for its goal",
    "tool errors",
    "repeated calls",
    "doubtful steps",
    "unfinished",
)


def failure_risks(
    briefs: Sequence[Brief],
    goals: Labels,
    escalations: Any,
    unfinished: Any,
    outcomes: Mapping[str, bool],
) -> tuple[Any, list[list[str]]]:
    """Return each conversation's risk of having failed, and the signs of failure that it shows.

    The risk is a rank from 0 to 1. If `outcomes` has enough successes and failures to fit a model,
    the risk is a probability.
    """
    _, labels = np.unique(goals, return_inverse=True)
    hasher = FeatureHasher(128, alternate_sign=False, dtype=np.float32)
    tools = np.sqrt(
        hasher.transform({ascii(k): n for k, n in b.tools.items()} for b in briefs).toarray()
    )
    # Each goal's mean tool use, pulled towards the overall mean so that small goals are not noisy.
    usual = (members(labels) @ tools + 3 * tools.mean(0)) / (np.bincount(labels) + 3)[:, None]
    counts = np.array([(brief.errors, brief.repeats) for brief in briefs]).T
    oddness = np.abs(tools - usual[labels]).sum(1).round(4)
    values = np.array([[brief.size for brief in briefs], oddness, *counts, escalations, unfinished])
    ranks = rankdata(values, axis=1).T / (len(briefs) + 1)
    flagged = np.c_[ranks[:, :2] > _UNUSUAL, values[2:].T > 0]
    signs = [[sign for sign, is_on in zip(_SIGNS, row, strict=True) if is_on] for row in flagged]
    risks = rankdata(ranks.sum(1).round(9)) / (len(briefs) + 1)
    known = np.array([brief.id in outcomes for brief in briefs])
    failed = np.array([not outcomes[brief.id] for brief in briefs if brief.id in outcomes], bool)
    if min(failed.sum(), (~failed).sum()) >= _FEWEST_OF_EACH:
        rows = np.c_[2 * ranks, tools / 2, [brief.handed_off for brief in briefs]]
        model = LogisticRegression(max_iter=1000)
        risks = model.fit(rows[known], failed).predict_proba(rows)[:, 1]
        risks[known] = cross_val_predict(model, rows[known], failed, method="predict_proba")[:, 1]
    return risks, signs
