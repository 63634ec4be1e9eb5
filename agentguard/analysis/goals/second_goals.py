"""Finding the conversations in which the user went on to ask for something else."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

from agentguard.analysis.briefs import Brief
from agentguard.analysis.goals.catalog import GoalCatalog
from agentguard.analysis.goals.embeddings import Embedder
from agentguard.analysis.goals.features import Labels, RequestFeatures, members

_TURNS_AT_ONCE = 20_000


def second_goals(
    goals: GoalCatalog, briefs: Sequence[Brief], first: Labels, embed: Embedder
) -> dict[int, int]:
    """Find the conversations in which a later turn has another goal than `first` gives.

    The result has that goal's id by the conversation's index. Embedding every turn would be
    slow, so only the turns whose words match another goal better than their own are embedded.
    """
    ids, labels = np.unique(first, return_inverse=True)
    owners = np.array([at for at, brief in enumerate(briefs) for _ in brief.turns], np.intp)
    if len(ids) < 2 or not len(owners):
        return {}
    turns = [turn for brief in briefs for turn in brief.turns]
    counter = HashingVectorizer(
        n_features=1 << 16, alternate_sign=False, binary=True, stop_words="english"
    )
    profiles = members(labels) @ counter.transform(brief.request for brief in briefs)
    weights = TfidfTransformer().fit(profiles)
    profiles = weights.transform(profiles).T.tocsr()
    best, lead = np.zeros(len(turns), np.intp), np.zeros(len(turns))
    for start in range(0, len(turns), _TURNS_AT_ONCE):
        part = slice(start, start + _TURNS_AT_ONCE)
        scores = (counter.transform(turns[part]) @ profiles).toarray()
        best[part] = scores.argmax(1)
        lead[part] = scores.max(1) - scores[np.arange(len(scores)), labels[owners[part]]]
    picked = [at for at in np.flatnonzero(lead > 0.25) if len(turns[at].split()) > 3]
    if not picked:
        return {}
    texts = [turns[at] for at in picked]
    sources = {turns[at]: briefs[owners[at]].id for at in picked}
    assigned = goals.assign(RequestFeatures.of(texts, embed(texts, sources), [()] * len(texts)))
    agreed = zip(picked, assigned.ids, assigned.fit, strict=True)
    return {
        int(owners[at]): int(id) for at, id, fit in agreed if id == ids[best[at]] and fit > 0.55
    }
