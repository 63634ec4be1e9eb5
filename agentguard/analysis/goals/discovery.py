"""Giving each conversation a goal, by the chosen method and in keeping with the last analysis."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

from agentguard.analysis.corpus import Corpus
from agentguard.analysis.goals.catalog import Assignment, Goals, Grouper
from agentguard.analysis.goals.clusters import Labels, cluster
from agentguard.analysis.goals.embeddings import Embedder, Vectors, embedder_for
from agentguard.analysis.goals.guided import Guided, first_clusters, stated_goal, summary_question
from agentguard.analysis.model_client import Asker
from agentguard.analysis.options import Options
from agentguard.analysis.statistics import mean_of
from agentguard.messages import Json
from agentguard.store.cache import Cache


class Discovered(NamedTuple):
    assigned: Assignment
    seconds: dict[int, int]
    """Second goals, by each conversation's index."""
    embedder: str
    fitted_on: int
    """How many conversations there were when all goals were last found afresh."""
    stability: float | None


@dataclass
class Discovery:
    corpus: Corpus
    options: Options
    cache: Cache
    asker: Callable[[], Asker]

    def calls(self) -> int:
        """About the most model calls that it takes."""
        if self.options.goals == "local":
            return 0
        is_guided = self.options.goals == "guided"
        summaries = self.asker().unanswered(self._questions()) if is_guided else 0
        clusters = first_clusters(len({brief.request for brief in self.corpus.briefs}))
        return summaries + 3 * clusters * (1 + self.options.stability)

    def update(self, goals: Goals, earlier: Json) -> Discovered:
        """`earlier` is the summary of the analysis that left these goals, or empty."""
        options, texts = self.options, self._texts()
        # Goals found on a few conversations are too coarse for twice as many.
        refit = options.refit or len(texts) >= 2 * earlier.get("fitted_on", 0)
        refit |= earlier.get("goal_method") != options.goals
        name = (
            options.embedder
            or earlier.get("embedder")
            or embedder_for(texts[:: 1 + len(texts) // 2000])
        )
        embed = Embedder(name, self.cache, options.ray, options.progress)
        owners = dict(zip(texts, self.corpus.ids, strict=True))
        vectors = embed(texts, owners)
        if earlier and name != earlier["embedder"]:
            _carry_over(goals, replace(embed, name=earlier["embedder"])(texts, owners), vectors)
            refit = True
        options.progress("Finding goals")
        goals.update(vectors, texts, self._grouper(embed, options.seed), options.seed, refit)
        assigned = goals.assign(vectors)
        goals.name_unnamed(assigned, [brief.request for brief in self.corpus.briefs])
        return Discovered(
            assigned,
            goals.second_goals(self.corpus.briefs, assigned.ids, embed),
            name,
            len(texts) if refit else earlier["fitted_on"],
            self._stability(embed, vectors, texts, assigned.ids),
        )

    def _questions(self) -> list[str]:
        return [summary_question(b.request, self.options.context) for b in self.corpus.briefs]

    def _texts(self) -> list[str]:
        requests = [brief.request for brief in self.corpus.briefs]
        if self.options.goals != "guided":
            return requests
        answers = self.asker()("Summarising", self._questions(), 20, self.corpus.ids)
        return [stated_goal(a) or request for a, request in zip(answers, requests, strict=True)]

    def _grouper(self, embed: Embedder, seed: int) -> Grouper:
        if self.options.goals == "local":
            return lambda vectors, texts: (cluster(vectors, texts), None)
        return Guided(self.asker(), embed, seed, self.options.goals == "guided")

    def _stability(
        self, embed: Embedder, vectors: Vectors, texts: list[str], labels: Labels
    ) -> float | None:
        """Each other seed sees four fifths of the requests, or nothing would differ."""
        scores = []
        for seed in range(self.options.seed + 1, self.options.seed + 1 + self.options.stability):
            part = random.Random(seed).sample(range(len(labels)), len(labels) - len(labels) // 5)
            other, grouper = Goals(), self._grouper(embed, seed)
            other.update(vectors[part], [texts[at] for at in part], grouper, seed, True)
            scores.append(adjusted_rand_score(labels, other.assign(vectors).ids))
        return mean_of(scores)


def _carry_over(goals: Goals, before: Vectors, after: Vectors) -> None:
    """Old goals move to another embedder's space by way of their conversations."""
    nearest = (before @ np.array([goal.centroid for goal in goals.known]).T).argmax(1)
    for at, goal in enumerate(goals.known):
        centre = after[nearest == at].sum(0)
        goal.centroid, goal.floor = centre / (np.linalg.norm(centre) or 1), 0
