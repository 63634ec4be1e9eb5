"""Giving each conversation a goal, by the chosen method and starting from the known goals."""

from __future__ import annotations

import random
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

from agentguard.analysis.corpus import Corpus
from agentguard.analysis.goals.catalog import Assignment, GoalCatalog, Grouper
from agentguard.analysis.goals.clusters import Labels, cluster
from agentguard.analysis.goals.embeddings import Embedder, Vectors, embedder_for
from agentguard.analysis.goals.guided import (
    GuidedGrouper,
    first_clusters,
    stated_goal,
    summary_question,
)
from agentguard.analysis.model_client import ModelClient
from agentguard.analysis.options import Options
from agentguard.analysis.summary.statistics import mean_of
from agentguard.messages import Json
from agentguard.store.cache import Cache


class FoundGoals(NamedTuple):
    """The goals of a corpus's conversations, and how they were found."""

    assigned: Assignment
    second_goals: dict[int, int]
    """The ids of second goals, by the conversation's index."""
    embedder: str
    fitted_on: int
    """How many conversations there were when all goals were last found afresh."""
    stability: float | None


@dataclass
class GoalFinder:
    """Finds the goals of one corpus."""

    corpus: Corpus
    options: Options
    cache: Cache
    client: ModelClient

    def most_calls(self) -> int:
        """Estimate the most calls to the language model that `update` will make."""
        if self.options.goals == "local":
            return 0
        is_guided = self.options.goals == "guided"
        summaries = self.client.count_uncached(self._questions()) if is_guided else 0
        clusters = first_clusters(len({brief.request for brief in self.corpus.briefs}))
        return summaries + 3 * clusters * (1 + self.options.stability)

    def update(self, goals: GoalCatalog, earlier: Json) -> FoundGoals:
        """Update the catalogue from the corpus, and assign each conversation to a goal.

        `earlier` is the stored summary of the analysis that left the catalogue, or is empty.
        """
        options, texts = self.options, self._texts()
        # Find all goals afresh once the number of conversations has doubled, because more data
        # reveals finer goals.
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
        return FoundGoals(
            assigned,
            goals.second_goals(self.corpus.briefs, assigned.ids, embed),
            name,
            len(texts) if refit else earlier["fitted_on"],
            self._stability(embed, vectors, texts, assigned.ids),
        )

    def _questions(self) -> list[str]:
        return [summary_question(b.request, self.options.context) for b in self.corpus.briefs]

    def _texts(self) -> list[str]:
        """Return what to embed for each conversation: its request, or a model's summary of it."""
        requests = [brief.request for brief in self.corpus.briefs]
        if self.options.goals != "guided":
            return requests
        answers = self.client.ask("Summarising", self._questions(), 20, self.corpus.ids)
        return [stated_goal(a) or request for a, request in zip(answers, requests, strict=True)]

    def _grouper(self, embed: Embedder, seed: int) -> Grouper:
        if self.options.goals == "local":
            return lambda vectors, texts: (cluster(vectors, texts), None)
        return GuidedGrouper(self.client, embed, seed, self.options.goals == "guided")

    def _stability(
        self, embed: Embedder, vectors: Vectors, texts: list[str], labels: Labels
    ) -> float | None:
        """Find goals again on random four-fifths of the requests, and return the mean agreement."""
        scores = []
        for seed in range(self.options.seed + 1, self.options.seed + 1 + self.options.stability):
            part = random.Random(seed).sample(range(len(labels)), len(labels) - len(labels) // 5)
            other, grouper = GoalCatalog(), self._grouper(embed, seed)
            other.update(vectors[part], [texts[at] for at in part], grouper, seed, True)
            scores.append(adjusted_rand_score(labels, other.assign(vectors).ids))
        return mean_of(scores)


def _carry_over(goals: GoalCatalog, before: Vectors, after: Vectors) -> None:
    """Move the goals to a new embedder's space, given each request's vector in both spaces."""
    nearest = (before @ np.array([goal.centroid for goal in goals.known]).T).argmax(1)
    for at, goal in enumerate(goals.known):
        centre = after[nearest == at].sum(0)
        goal.centroid, goal.floor = centre / (np.linalg.norm(centre) or 1), 0
