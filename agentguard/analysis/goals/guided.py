"""The "guided" and "named" methods: a language model names clusters and merges those alike."""

from __future__ import annotations

import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans

from agentguard.analysis.goals.clusters import MOST_GOALS, cluster
from agentguard.analysis.goals.embeddings import Embedder
from agentguard.analysis.goals.features import Labels, RequestFeatures
from agentguard.analysis.model_client import ModelClient
from agentguard.models.questions import says_yes

_EXAMPLES = 10
_EXAMPLE_LENGTH = 160
_ECHO = re.compile(
    r"\W*(the )?(user['\u2019]s goal|goal of the user|goal)(\**:\**| is\b( to\b|:)?)\s*", re.I
)


def summary_question(request: str, context: str | None) -> str:
    """Return the question that asks a model to state the goal of one request."""
    setting = f"About the application: {context}\n\n" if context else ""
    return (
        f"{setting}State the goal of the user below in at most ten words, with no names or "
        f"numbers. Do not answer the user.\n\nUser: {request}\n\nThe user's goal:"
    )


def first_clusters(count: int) -> int:
    """Return how many clusters to start from. It errs high, since the model only merges."""
    return min(count, MOST_GOALS, math.ceil(1.5 * math.sqrt(count)))


def stated_goal(answer: str) -> str:
    """Return the goal in a model's answer, without a lead-in such as "The user's goal is".

    Such a lead-in would make all the summaries look alike to the embedder.
    """
    echo = _ECHO.match(answer)
    rest = answer[echo.end() :] if echo else answer
    return next(iter(rest.splitlines()), "").strip("*\"'.: ")


@dataclass
class GuidedGrouper:
    """A `Grouper` that asks a model to name clusters, and whether to merge the closest pairs."""

    client: ModelClient
    embed: Embedder
    seed: int
    by_k_means: bool
    """True starts from many k-means clusters, and False from those of the "local" method."""

    def __call__(self, requests: RequestFeatures) -> tuple[Labels, list[str]]:
        texts = requests.texts
        if self.by_k_means:
            labels = KMeans(
                first_clusters(len(texts)), n_init=4, random_state=self.seed
            ).fit_predict(requests.vectors)
        else:
            labels = cluster(requests, self.seed)
        groups = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
        names = self._names(groups, texts)
        declined: set[frozenset[int]] = set()
        while pairs := self._closest(names, groups, declined):
            questions = [self._merge_question(groups[a], groups[b], texts) for a, b in pairs]
            answers = dict(
                zip(pairs, map(says_yes, self.client.ask("Merging", questions, 3)), strict=True)
            )
            for (a, b), merge in answers.items():
                if merge:
                    groups[a], groups[b] = groups[a] + groups[b], []
                else:
                    declined.add(frozenset((a, b)))
            grown = [a for (a, _), merge in answers.items() if merge]
            for at, name in zip(
                grown, self._names([groups[at] for at in grown], texts), strict=True
            ):
                names[at] = name
        kept = [at for at, group in enumerate(groups) if group]
        for label, at in enumerate(kept):
            labels[groups[at]] = label
        return labels.astype(np.intp), [names[at] for at in kept]

    def _closest(
        self, names: list[str], groups: list[list[int]], declined: set[frozenset[int]]
    ) -> list[tuple[int, int]]:
        """Return pairs of clusters to ask about, the closest first, with no cluster in two pairs.

        A cluster is done when the model has declined to merge it with its nearest.
        """
        alive = [at for at, group in enumerate(groups) if group]
        if len(alive) < 2:
            return []
        vectors = self.embed([names[at] for at in alive])
        likeness = vectors @ vectors.T - 9 * np.eye(len(alive))
        pairs: list[tuple[int, int]] = []
        for row in np.argsort(-likeness.max(1), kind="stable"):
            pair = alive[row], alive[likeness[row].argmax()]
            if frozenset(pair) not in declined and not set(pair) & {at for p in pairs for at in p}:
                pairs.append(pair)
        return pairs

    def _listed(self, places: Sequence[int], texts: Sequence[str]) -> str:
        chosen = random.Random(self.seed).sample(sorted(places), min(_EXAMPLES, len(places)))
        return "\n".join(f"- {texts[at][:_EXAMPLE_LENGTH]}" for at in chosen)

    def _others(self, places: Sequence[int], texts: Sequence[str]) -> str:
        return self._listed(list(set(range(len(texts))) - set(places)), texts)

    def _names(self, groups: list[list[int]], texts: Sequence[str]) -> list[str]:
        questions = [
            f"Other users' goals:\n{self._others(group, texts)}\n\n"
            f"This group's goals:\n{self._listed(group, texts)}\n\n"
            "Name what this group wants, and the others do not, in two to five words. "
            "Answer with the name alone."
            for group in groups
        ]
        answers = zip(self.client.ask("Naming", questions, 12), groups, strict=True)
        return [(stated_goal(answer) or texts[group[0]])[:80] for answer, group in answers]

    def _merge_question(self, one: list[int], other: list[int], texts: Sequence[str]) -> str:
        return (
            f"Other users' goals:\n{self._others(one + other, texts)}\n\n"
            f"Group A:\n{self._listed(one, texts)}\n\nGroup B:\n{self._listed(other, texts)}\n\n"
            "Do groups A and B want the very same thing, so that they are one goal? "
            "Answer Yes or No."
        )
