"""The "local" method: grouping requests, and finding how many groups there are.

Each request is linked to those most like it in meaning, spelling and tools. Leiden's algorithm
splits that graph into communities at many resolutions, and the clearest split is kept. Requests
from one template have only each other as neighbours, so a last step joins such groups.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from graspologic_native import leiden_csr
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from agentguard.analysis.goals.embeddings import Vectors
from agentguard.analysis.goals.features import (
    Labels,
    RequestFeatures,
    by_rarity,
    centroids,
    members,
    renumbered,
)
from agentguard.analysis.goals.templates import TemplateWords

MOST_FITTED = 5000
MOST_GOALS = 200
_NEIGHBOURS = 25
_CLOSEST = 5
_SPELLING_WEIGHT = 0.3
_TOOL_WEIGHT = 0.5
_DAMPING = 4
_RESOLUTIONS = np.geomspace(0.1, 30, 18)
_BLURRING_ROUNDS = 6
_FEWEST = 16
_REPEATED = 3
_MANY = 100
_ALIKE = 0.5
_ONE_WORDING = 0.8
_SAME = 0.93
_SAME_TOOLS = 0.99
_REWORDED = 0.18


def cluster(requests: RequestFeatures, seed: int = 0) -> Labels:
    """Return a group for each request, counted from 0. `requests` comes from `sample`."""
    vectors, tools = requests.vectors, by_rarity(requests.tools, requests.tools)
    wording, is_few = TemplateWords(requests.texts), len(requests) < _MANY
    if len(requests) * requests.copies >= _MANY:  # Fewer cannot show a slot value's effect.
        vectors = wording.without_slots(vectors)
    if is_few and requests.copies >= _REPEATED:
        # Many users send the same few sentences. Each has too few real neighbours for a graph.
        labels = _within(vectors, _ONE_WORDING, _differ(tools, np.arange(len(requests)), wording))
        is_templated = np.ones(labels.max() + 1, bool)
    elif len(requests) < _FEWEST:
        return _within(vectors, _ALIKE)
    else:
        labels = _communities(requests.texts, centred(vectors), tools, seed)
        # Centring makes groups look far apart even if all users want the same thing, so merge
        # groups whose uncentred centroids nearly match.
        labels = _within(centroids(vectors, labels), _SAME, _differ(tools, labels, wording))[labels]
        # Few texts cannot show that they repeat a wording, so their tools decide instead.
        has_tools = (members(labels) @ tools).sum(1) > 0
        is_templated = wording.templated(members(labels)) | (is_few & has_tools)
    goals = np.arange(labels.max() + 1)
    if len(chosen := np.flatnonzero(is_templated)):
        apart = _differ(tools, labels, wording)[chosen][:, chosen]
        centres = centred(centroids(vectors, labels)[chosen])
        goals[chosen] = len(goals) + _within(centres, _REWORDED, apart)
    return renumbered(goals)[labels]


def _communities(texts: list[str], meaning: Vectors, tools: Any, seed: int) -> Labels:
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 4), binary=True, dtype=np.float32)
    spelling = letters.fit_transform([f"{text} ." for text in texts])
    likeness = _SPELLING_WEIGHT * (spelling @ spelling.T).toarray()
    tools = _filled_in(tools, _links(likeness + meaning @ meaning.T, _CLOSEST))
    likeness += _TOOL_WEIGHT * (tools @ tools.T).toarray()
    meaning = _damped(meaning, _links(likeness + meaning @ meaning.T, _CLOSEST))
    return _clearest_split(likeness + meaning @ meaning.T, meaning, seed)


def centred(vectors: Vectors) -> Vectors:
    """Take out what all the vectors have in common, and scale them to length 1."""
    return np.asarray(normalize(vectors - vectors.mean(0)))


def _links(likeness: Any, count: int) -> Any:
    """Link each request to the `count` most like it. Nearer ones get heavier links."""
    size = len(likeness)
    distance = -likeness
    np.fill_diagonal(distance, np.inf)
    near = np.argpartition(distance, count, axis=1)[:, :count]
    near = np.take_along_axis(near, np.take_along_axis(distance, near, 1).argsort(1), 1)
    weights = np.tile(np.exp(-2.5 * np.arange(count, dtype=np.float32) / count), size)
    return sparse.csr_array((weights, near.ravel(), count * np.arange(size + 1)), (size, size))


def _filled_in(tools: Any, links: Any) -> Any:
    """Give a request that called no tool its neighbours' tools.

    Otherwise the conversations that broke off early would become a goal of their own.
    """
    borrowed = (links @ tools).multiply((tools.sum(1) == 0)[:, None])
    return sparse.csr_array(normalize(tools + borrowed)).astype(np.float32)


def _damped(vectors: Vectors, links: Any) -> Vectors:
    """Shrink the directions in which close neighbours differ, such as a city or a tone of voice."""
    differences = vectors - normalize(links + links.T, norm="l1") @ vectors
    spread, directions = np.linalg.eigh(differences.T @ differences)
    scales = np.sqrt(np.abs(spread) + _DAMPING * spread.mean() + 1e-6)
    return np.asarray(normalize(vectors @ (directions / scales)))


def _clearest_split(likeness: Any, meaning: Vectors, seed: int) -> Labels:
    """Return the communities of the resolution at which they stand furthest apart."""
    size = len(likeness)
    links = _links(likeness, int(np.clip(size**0.5 / 2.5, _CLOSEST, _NEIGHBOURS)))
    graph = (links + links.T).tocsr()
    arrays = graph.indptr.astype(np.int64), graph.indices.astype(np.int32), graph.data.astype(float)
    splits: list[Labels] = []
    for resolution in _RESOLUTIONS:
        _, found = leiden_csr(*arrays, size, resolution, iterations=2, seed=seed % 2**32)
        labels = renumbered([found[node] for node in range(size)])
        if splits and labels.max() >= min(MOST_GOALS, size / 5):
            break
        splits.append(labels)
    # The silhouette alone favours a group for each wording. Averaging each request with its
    # neighbours blurs the wordings, so the silhouette after that shows where the real gaps are.
    step = normalize(graph + sparse.eye_array(size), norm="l1").astype(np.float32)
    for _ in range(_BLURRING_ROUNDS):
        meaning = step @ meaning
    blurred = normalize(meaning) @ normalize(meaning).T
    return max(splits, key=lambda s: _silhouette(likeness, s) * _silhouette(blurred, s) ** 0.5)


def _silhouette(likeness: Any, labels: Labels) -> float:
    """Return how much closer requests are to their own group than to the next, from 0 to 1."""
    sizes, rows, own = np.bincount(labels), np.arange(len(labels)), likeness.diagonal()
    totals = (members(labels) @ likeness).T
    inside = own - (totals[rows, labels] - own) / np.maximum(sizes[labels] - 1, 1)
    outside = own[:, None] - totals / sizes
    outside[rows, labels] = np.inf
    nearest = outside.min(1) if len(sizes) > 1 else inside
    widths = (nearest - inside) / np.maximum(np.maximum(inside, nearest), 1e-9)
    return max(0.0, float(np.where(sizes[labels] > 1, widths, 0).mean()))


def _differ(tools: Any, labels: Labels, wording: TemplateWords) -> Any:
    """Mark the pairs of groups that call different tools, or use opposites: create, delete."""
    groups = members(labels)
    usual = normalize(groups @ tools)
    shared, has_tools = (usual @ usual.T).toarray(), usual.sum(1) > 0
    return wording.contrasting(groups) | (shared < _SAME_TOOLS) & np.outer(has_tools, has_tools)


def _within(vectors: Vectors, similarity: float, apart: Any = False) -> Labels:
    """Group vectors whose mean cosine is at least `similarity`, except pairs marked in `apart`."""
    if len(vectors) == 1:
        return np.zeros(1, np.intp)
    distances = np.maximum(0, 1 - vectors @ vectors.T) + apart * len(vectors) ** 2
    tree = linkage(squareform(distances, checks=False), "average")
    return np.asarray(fcluster(tree, 1 - similarity, "distance") - 1, np.intp)
