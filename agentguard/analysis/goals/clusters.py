"""The "local" method: grouping requests, and finding how many groups there are.

Each vector is averaged with its neighbours several times, which pulls a goal's many wordings
together. The tree from Ward's clustering is then cut where the groups are clearest, both before and
after that smoothing. Requests from one template have only each other as neighbours, so groups of
such requests are joined in a last step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from agentguard.analysis.goals.embeddings import Vectors
from agentguard.analysis.goals.templates import TemplateWords

Labels = NDArray[np.intp]

MOST_FITTED = 5000
MOST_GOALS = 200
_NEIGHBOURS = 10
_ROUNDS = 14
_SPELLING_WEIGHT = 0.5
_SHARPNESS = 6
"""The exponent of the smoothed silhouette, which would otherwise be near 1 for every cut."""
_FEW = 16
_MANY = 100
_ALIKE = 0.5
_SAME = 0.93
_REWORDED = 0.15


def members(labels: Labels) -> Any:
    """Return a sparse matrix with a row for each group, which has a 1 for each of its members."""
    return sparse.csr_array((np.ones(len(labels), np.float32), (labels, np.arange(len(labels)))))


def centroids(vectors: Vectors, labels: Labels) -> Vectors:
    """Return the mean of each group's vectors, scaled to length 1."""
    return np.asarray(normalize(members(labels) @ vectors))


def cluster(vectors: Vectors, texts: Sequence[str]) -> Labels:
    """Return a group for each text, counted from 0. The texts must be distinct."""
    if len(texts) < _FEW:
        return _within(vectors, _ALIKE)
    wording = TemplateWords(texts)
    if len(texts) >= _MANY:  # Fewer texts are too few to estimate a slot value's effect.
        vectors = wording.without_slots(vectors)
    centred = _centred(vectors)
    smoothed = _smoothed(centred, texts)
    tree = linkage(np.sqrt(2 * _distances(smoothed)), "ward")
    sizes = np.unique(np.geomspace(2, min(MOST_GOALS, max(5, len(texts) / 6)), 60).astype(int))
    cuts = [fcluster(tree, size, "maxclust").astype(np.intp) - 1 for size in sizes]
    power = _SHARPNESS if len(texts) >= _MANY else 1  # On few texts, it would over-split.
    labels = max(
        cuts, key=lambda cut: _silhouette(centred, cut) * _silhouette(smoothed, cut) ** power
    )
    # Merge groups whose uncentred centroids nearly match. Centring makes groups look far apart even
    # if all users want the same thing.
    labels = _within(centroids(vectors, labels), _SAME)[labels]
    return _joined(centroids(vectors, labels), members(labels), wording)[labels]


def _joined(centres: Vectors, groups: Any, wording: TemplateWords) -> Labels:
    """Return a label for each group. Templated groups that are similar in meaning share one."""
    goals = np.arange(len(centres))
    if len(chosen := np.flatnonzero(wording.templated(groups))):
        apart = squareform(wording.contrasting(groups[chosen]), checks=False)
        goals[chosen] = len(goals) + _within(_centred(centres[chosen]), _REWORDED, apart)
    return np.unique(goals, return_inverse=True)[1]


def _centred(vectors: Vectors) -> Vectors:
    return np.asarray(normalize(vectors - vectors.mean(0)))


def _distances(vectors: Vectors) -> Any:
    return np.maximum(0, 1 - squareform(vectors @ vectors.T, checks=False))


def _within(vectors: Vectors, similarity: float, apart: Any = False) -> Labels:
    """Group vectors whose mean cosine is at least `similarity`, except pairs marked in `apart`."""
    if len(vectors) == 1:
        return np.zeros(1, np.intp)
    tree = linkage(_distances(vectors) + apart * len(vectors) ** 2, "average")
    return np.asarray(fcluster(tree, 1 - similarity, "distance") - 1, np.intp)


def _smoothed(vectors: Vectors, texts: Sequence[str]) -> Vectors:
    """Average each vector with its nearest neighbours, several times over."""
    size = len(texts)
    count = int(min(_NEIGHBOURS, max(3, size**0.5 / 1.5)))
    likeness = vectors @ vectors.T
    np.fill_diagonal(likeness, -np.inf)
    # Take the texts that are closest in meaning, then rerank them by shared spelling, such as a
    # product's name.
    near = np.argpartition(-likeness, min(3 * count, size - 2), axis=1)[
        :, : min(3 * count, size - 1)
    ]
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 4), sublinear_tf=True)
    spelled = letters.fit_transform([f"{text} ." for text in texts])
    scores = np.take_along_axis(likeness, near, 1)
    for column in range(near.shape[1]):
        scores[:, column] += _SPELLING_WEIGHT * spelled.multiply(spelled[near[:, column]]).sum(1).A1
    nearest = np.take_along_axis(near, np.argsort(-scores, 1, kind="stable")[:, :count], 1)
    weights = np.tile(np.exp(-2.5 * np.arange(count) / count), size)
    graph = sparse.csr_array((weights, nearest.ravel(), count * np.arange(size + 1)), (size, size))
    walk = normalize(graph + graph.T + sparse.eye_array(size), norm="l1").astype(np.float32)
    for _ in range(_ROUNDS):
        vectors = walk @ vectors
    return np.asarray(normalize(vectors))


def _silhouette(vectors: Vectors, labels: Labels) -> float:
    """Return the mean silhouette by cosine, in linear time (scikit-learn's takes quadratic)."""
    sizes, rows = np.bincount(labels), np.arange(len(labels))
    totals = vectors @ (members(labels) @ vectors).T
    inside = (sizes[labels] - totals[rows, labels]) / np.maximum(sizes[labels] - 1, 1)
    outside = 1 - totals / sizes
    outside[rows, labels] = 2
    nearest = outside.min(1)
    widths = (nearest - inside) / np.maximum(np.maximum(inside, nearest), 1e-9)
    return max(0.0, float(np.where(sizes[labels] > 1, widths, 0).mean()))
