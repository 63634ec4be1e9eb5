"""Giving each conversation a goal, by the chosen method and starting from the known goals."""

from __future__ import annotations

import random
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from agentguard.analysis.corpus import Corpus
from agentguard.analysis.goals.catalog import Assignment, Goal, GoalCatalog, Grouper
from agentguard.analysis.goals.clusters import cluster
from agentguard.analysis.goals.embeddings import Embedder, Vectors, embedder_for
from agentguard.analysis.goals.features import Labels, RequestFeatures
from agentguard.analysis.goals.guided import (
    GuidedGrouper,
    first_clusters,
    stated_goal,
    summary_question,
)
from agentguard.analysis.goals.names import EXAMPLES, Group, first_free, names_for
from agentguard.analysis.goals.second_goals import second_goals
from agentguard.analysis.goals.topics import topics_of
from agentguard.analysis.model_client import ModelClient
from agentguard.analysis.options import Options
from agentguard.analysis.summary.statistics import mean_of
from agentguard.messages import Json
from agentguard.store.analyses import NO_REQUEST, UNNAMED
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
        refit |= any(goal.version < Goal.version for goal in goals.active)
        options.progress("Finding goals")
        requests = RequestFeatures.of(texts, vectors, [b.tool_use for b in self.corpus.briefs])
        goals.update(requests, self._grouper(embed, options.seed), options.seed, refit)
        assigned = goals.assign(requests)
        for at, id in enumerate(self.corpus.ids):
            assigned.ids[at] = goals.held.get(id, assigned.ids[at])
        # Possible names are users' words that belong to no one conversation, so none is cached.
        people = Counter(name for brief in self.corpus.briefs for name in brief.people)
        _describe(goals, requests, assigned, people, Embedder(name))
        return FoundGoals(
            assigned,
            second_goals(goals, self.corpus.briefs, assigned.ids, embed),
            name,
            len(texts) if refit else earlier["fitted_on"],
            self._stability(embed, requests, assigned.ids),
        )

    def _questions(self) -> list[str]:
        return [summary_question(b.request, self.options.context) for b in self.corpus.briefs]

    def _texts(self) -> list[str]:
        """Return what to embed for each conversation: its request, or a model's summary of it."""
        requests = [brief.request for brief in self.corpus.briefs]
        if self.options.goals != "guided":
            return requests
        answers = self.client.ask("Summarising", self._questions(), 20, self.corpus.ids)
        return [
            text and (stated_goal(a) or text) for a, text in zip(answers, requests, strict=True)
        ]

    def _grouper(self, embed: Embedder, seed: int) -> Grouper:
        if self.options.goals == "local":
            return lambda requests: (cluster(requests, seed), None)
        return GuidedGrouper(self.client, embed, seed, self.options.goals == "guided")

    def _stability(
        self, embed: Embedder, requests: RequestFeatures, labels: Labels
    ) -> float | None:
        """Find goals again on random four-fifths of the requests, and return the mean agreement."""
        scores = []
        for seed in range(self.options.seed + 1, self.options.seed + 1 + self.options.stability):
            part = random.Random(seed).sample(range(len(labels)), len(labels) - len(labels) // 5)
            other, grouper = GoalCatalog(), self._grouper(embed, seed)
            other.update(requests[part], grouper, seed, True)
            scores.append(adjusted_rand_score(labels, other.assign(requests).ids))
        return mean_of(scores)


def _describe(
    goals: GoalCatalog,
    requests: RequestFeatures,
    assigned: Assignment,
    people: Counter[str],
    embed: Embedder,
) -> None:
    """Give each goal that has conversations a name of its own, and a topic.

    New goals have no name yet, and a goal loses its name when its last conversation is deleted.
    """
    typical: dict[int, dict[str, int]] = {}
    for at in np.argsort(-assigned.fit.round(3), kind="stable"):
        typical.setdefault(assigned.ids[at], {}).setdefault(requests.texts[at], at)
    present = [goal for goal in goals.known if goal.id in typical and goal.id != NO_REQUEST]
    groups = []
    for goal in present:
        rows = list(typical[goal.id].values())
        spaced = rows[:: max(1, len(rows) // (2 * EXAMPLES))][:EXAMPLES]  # The better half.
        centre = normalize(requests.vectors[rows].sum(0, keepdims=True))[0]
        groups.append(Group([requests.texts[at] for at in spaced], centre, goal.tools))
    unnamed = [at for at, goal in enumerate(present) if goal.name == UNNAMED]
    choices = dict(zip(unnamed, names_for(groups, unnamed, people, embed), strict=True))
    for goal in goals.known:
        if goal.id == NO_REQUEST and not goal.renamed:
            goal.name = "No request"
    taken = {goal.name.casefold() for goal in goals.known if goal.renamed or goal.id == NO_REQUEST}
    # Goals that have a name choose first, so that a new goal never takes it from them.
    for at in sorted(range(len(present)), key=lambda at: at in choices):
        if not present[at].renamed:
            present[at].name = first_free(choices.get(at, [present[at].name]), taken)
    topics = {goal.id: goal.topic for goal in present}
    if None in topics.values():
        topics = dict(zip(topics, topics_of(groups, [goal.name for goal in present]), strict=True))
    for goal in goals.known:
        goal.topic = topics.get(goal.id)


def _carry_over(goals: GoalCatalog, before: Vectors, after: Vectors) -> None:
    """Move the goals to a new embedder's space, given each request's vector in both spaces."""
    nearest = (before @ np.array([goal.centroid for goal in goals.known]).T).argmax(1)
    for at, goal in enumerate(goals.known):
        centre = after[nearest == at].sum(0)
        goal.centroid, goal.floor = centre / (np.linalg.norm(centre) or 1), 0
