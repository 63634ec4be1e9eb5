"""Comparing what the agent did in each conversation with what it did for similar requests.

An agent that works does much the same for the same request. Where its calls differ from one
conversation to the next, some of those conversations have usually failed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfTransformer

from agentguard.analysis.failures.symptoms import Symptom
from agentguard.analysis.failures.trails import Trail

NEIGHBOURS = 10
_MOST_COMPARED = 3000
_MOST_TOOLS = 128
_BLOCK = 1000
_MOST = 0.8
"""The share of neighbours that must agree before a conversation counts as the odd one out."""
_LEAST_SIMILAR = 0.25
"""The mean cosine below which a conversation's neighbours are too unlike it to name an issue."""


class Comparison(NamedTuple):
    """How each conversation differs from its neighbours. Each array has an entry for each."""

    other_writes: Any
    """The share of neighbours whose successful writes are not the same tools, as often."""
    other_tools: Any
    """The mean distance between its counts of calls to each tool and a neighbour's."""
    missing_tools: Any
    """How many of the tools that neighbours call it never calls."""
    missing_writes: Any
    extra_writes: Any
    other_length: Any
    similarity: Any
    """The mean cosine between its request and its neighbours' requests."""
    symptoms: dict[int, list[Symptom]]
    """Writes that are missing or unusual, by the conversation's index."""


def tf_idf(counts: Any) -> Any:
    """Turn rows of counts into unit vectors, without the terms that only one row has."""
    shared = np.flatnonzero(np.bincount(counts.indices, minlength=counts.shape[1]) > 1)
    if not len(shared):
        return counts[:, :1] * 0
    return TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, shared])


def compare_with_neighbours(trails: Sequence[Trail], requests: Any, order: Any) -> Comparison:
    """Compare each conversation with the ten whose requests are most like its own.

    `requests` has a unit vector for each conversation. `order` lists the conversations' indexes in
    a random order, and neighbours are sought among the first 3,000.
    """
    called = Counter(tool for trail in trails for tool in trail.tools)
    names = sorted(called, key=lambda tool: (-called[tool], tool))[:_MOST_TOOLS]
    tools = _counts([trail.tools for trail in trails], names)
    writes = _counts([trail.writes for trail in trails], names)
    lengths = np.log1p([trail.last_message for trail in trails])
    measures, symptoms = np.zeros((7, len(trails))), dict[int, list[Symptom]]()
    for rows, near, similarity in _neighbours(requests, order[:_MOST_COMPARED]):
        own_tools, own_writes = tools[rows, None], writes[rows, None]
        near_tools, near_writes = tools[near], writes[near]
        shortfall = near_writes.mean(1) - writes[rows]
        measures[:, rows] = [
            (own_writes != near_writes).any(2).mean(1),
            np.abs(own_tools - near_tools).sum(2).mean(1),
            ((near_tools > 0) & (own_tools == 0)).sum(2).mean(1),
            shortfall.clip(0).sum(1),
            (-shortfall).clip(0).sum(1),
            np.abs(lengths[rows] - lengths[near].mean(1)),
            similarity,
        ]
        if near.shape[1] < NEIGHBOURS:
            continue
        usual, is_alike = (near_writes > 0).mean(1), similarity[:, None] >= _LEAST_SIMILAR
        is_missing = (usual >= _MOST) & (tools[rows] == 0)
        is_unusual = ((near_tools == 0).mean(1) >= _MOST) & (writes[rows] > 0)
        for row, column in np.argwhere(is_alike & (is_missing | is_unusual)):
            trail, tool = trails[rows[row]], names[column]
            symptoms.setdefault(int(rows[row]), []).append(
                Symptom("unusual_write", trail.places[tool], tool)
                if tool in trail.places
                else Symptom("missing_write", max(trail.last_reply, 0), tool)
            )
    return Comparison._make([*measures.round(4), symptoms])


def _counts(counters: Sequence[Counter[str]], names: list[str]) -> Any:
    """Return the root of each count, so that a tool's first call matters more than its tenth."""
    columns = {name: at for at, name in enumerate(names)}
    counts = np.zeros((len(counters), len(names)), np.float32)
    for row, counter in enumerate(counters):
        for name in counter.keys() & columns.keys():
            counts[row, columns[name]] = counter[name]
    return np.sqrt(counts)


def _neighbours(requests: Any, compared: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Yield blocks of indexes, with each one's neighbours and its mean cosine with them."""
    if not (count := min(NEIGHBOURS, len(compared) - 1)):
        return
    others = requests[compared].T.tocsr()
    for start in range(0, requests.shape[0], _BLOCK):
        cosines = (requests[start : start + _BLOCK] @ others).toarray()
        rows = start + np.arange(len(cosines))
        cosines[rows[:, None] == compared] = -1
        nearest = np.argpartition(-cosines, count - 1, axis=1)[:, :count]
        yield rows, compared[nearest], np.take_along_axis(cosines, nearest, 1).mean(1)
