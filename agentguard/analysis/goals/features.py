"""Requests as numbers: the embedding of each one's words, and the tools that it called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer
from sklearn.preprocessing import normalize

from agentguard.analysis.goals.embeddings import Vectors

Labels = NDArray[np.intp]


def members(labels: Labels) -> Any:
    """Return a sparse matrix with a row for each group, which has a 1 for each of its members."""
    return sparse.csr_array((np.ones(len(labels), np.float32), (labels, np.arange(len(labels)))))


def centroids(vectors: Vectors, labels: Labels) -> Vectors:
    """Return the mean of each group's vectors, scaled to length 1."""
    return np.asarray(normalize(members(labels) @ vectors))


def renumbered(labels: Any) -> Labels:
    """Return the same groups, numbered from 0 with no gaps."""
    return np.unique(labels, return_inverse=True)[1]


def by_rarity(tools: Any, usual: Any) -> Any:
    """Weigh each column of `tools` by how rare it is in the rows of `usual`, and scale rows to 1.

    A tool that every conversation calls, such as a sign-in, then says nearly nothing.
    """
    rarity = np.log((usual.shape[0] + 2) / (usual.sum(0) + 1)).astype(np.float32)
    return sparse.csr_array(normalize(tools.multiply(rarity)))


@dataclass
class RequestFeatures:
    """Some requests, with a row for each in `vectors` and in `tools`."""

    texts: list[str]
    vectors: Vectors
    tools: Any
    """A sparse matrix: the share of the request's conversations that used each tool or argument."""
    columns: DictVectorizer
    copies: float = 1
    """How many conversations a row stands for, on average."""

    @classmethod
    def of(
        cls, texts: list[str], vectors: Vectors, tools: Sequence[Sequence[str]]
    ) -> RequestFeatures:
        """Join texts and their vectors to the `tools` of each `Request`."""
        columns = DictVectorizer(dtype=np.float32).fit([{"": 1}, *map(_ones, set(tools))])
        return cls(texts, vectors, sparse.csr_array(columns.transform(map(_ones, tools))), columns)

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: Any) -> RequestFeatures:
        texts = [self.texts[row] for row in rows]
        return RequestFeatures(texts, self.vectors[rows], self.tools[rows], self.columns)

    def sample(self, rows: Sequence[int]) -> RequestFeatures:
        """Return these rows, each with the mean use of tools of all rows that have its text."""
        places: dict[str, int] = {}
        same = np.array([places.setdefault(text, len(places)) for text in self.texts])
        chosen = self[rows]
        chosen.tools = normalize(members(same)[same[rows]], norm="l1") @ self.tools
        chosen.copies = float(np.bincount(same)[same[rows]].mean())
        return chosen

    def usual_tools(self, labels: Labels) -> list[dict[str, float]]:
        """For each group, return the share of it that used each tool. Rare ones are left out."""
        shares = normalize(members(labels), norm="l1") @ self.tools
        names = self.columns.feature_names_
        return [
            {names[at]: round(float(row[at]), 2) for at in np.flatnonzero(row >= 0.1)}
            for row in shares.toarray()
        ]

    def tool_likeness(self, usual: Sequence[Mapping[str, float]]) -> Any:
        """Return the cosine between each request's tools and each of these `usual_tools`."""
        profiles = sparse.csr_array(self.columns.transform(usual))
        return (by_rarity(self.tools, profiles) @ by_rarity(profiles, profiles).T).toarray()


def _ones(names: Sequence[str]) -> dict[str, int]:
    return dict.fromkeys(names, 1)
