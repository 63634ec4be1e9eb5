"""The whole analysis: read, find goals, judge completion, join the guard's records, and save."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from sklearn.metrics import adjusted_rand_score

from agentguard.analysis import by_model, endings, keeping, summing
from agentguard.analysis.asking import Asker
from agentguard.analysis.briefs import Brief, brief_of
from agentguard.analysis.clustering import Labels, cluster
from agentguard.analysis.embedding import Embedder, Progress, Vectors, embedder_for
from agentguard.analysis.failures import failure_risks
from agentguard.analysis.goals import Goals, Grouper
from agentguard.analysis.guided import Guided, first_clusters, first_line, summary_question
from agentguard.analysis.results import Analysis, Finding, Status
from agentguard.errors import InputError
from agentguard.models import load_model
from agentguard.spreading import spread
from agentguard.store import Store, temporary_store
from agentguard.store.cache import Cache
from agentguard.store.database import batches
from agentguard.traces import Conversation
from agentguard.traces.conversation import digest

_GOAL_METHODS = ("local", "guided", "named")
_COMPLETION_METHODS = ("learned", "lora", "prompted", "judge")


@dataclass
class Options:
    _: KW_ONLY
    model: Any = None
    base_url: str | None = None
    goals: Literal["local", "guided", "named"] | None = None
    """"guided" if there is a model and nothing else is asked of it, and otherwise "local"."""
    completion: Literal["learned", "lora", "prompted", "judge"] = "learned"
    trees: int = 0
    """For how many conversations of each goal the model's response tree is measured."""
    context: str | None = None
    embedder: str | None = None
    refit: bool = False
    stability: int = 0
    """With how many other seeds the goals are found again."""
    compare: str | None = None
    outcomes: Mapping[str, bool] = field(default_factory=dict)
    idle_minutes: float = 30
    seed: int = 0
    ray: str | None = None
    progress: Progress = field(default=lambda text: None)
    announce: Progress = field(default=lambda text: None)
    """Is told the number of model calls before any is made."""

    def __post_init__(self) -> None:
        has_other_use = self.completion != "learned" or self.trees
        self.goals = self.goals or ("guided" if self.model and not has_other_use else "local")
        for value, allowed in ((self.goals, _GOAL_METHODS), (self.completion, _COMPLETION_METHODS)):
            if value not in allowed:
                raise InputError(f"Unknown method {value!r}: use {', '.join(allowed)}.")
        if self.model is None and (has_other_use or self.goals != "local"):
            raise InputError("That method needs a language model: give --model.")


def analyze(
    source: Store | str | os.PathLike[str] | Iterable[str | Path], **options: Any
) -> Analysis:
    """Analyse files, or a store, which then keeps the results. It takes `Options`' fields."""
    if isinstance(source, Store):
        return Run(source, Cache(source), Options(**options)).analysis()
    with temporary_store() as store:
        paths = [Path(source)] if isinstance(source, str | os.PathLike) else source
        for fault in store.import_files(paths).faults:
            raise InputError(f"Cannot read {fault}. Import into a store to keep the good records.")
        return Run(store, Cache(None), Options(**options)).analysis(save=False)


def _read(job: tuple[list[Conversation], set[str], int]) -> tuple[list[Brief], endings.Material]:
    conversations, trained, seed = job
    briefs = list(map(brief_of, conversations))
    seeds = {brief.id: brief.fingerprint + seed for brief in briefs if brief.id in trained}
    return briefs, endings.Material.of(conversations, seeds)


class Run:
    def __init__(
        self, store: Store, cache: Cache, options: Options, only: Iterable[str] | None = None
    ) -> None:
        self._store, self._cache, self._options = store, cache, options
        self._known = store.ids()
        self._ids = sorted(self._known if only is None else only)
        self._earlier = store.document("analysis") or {}
        self._notes: list[str] = []

    @cached_property
    def _ask(self) -> Asker:
        options = self._options
        return Asker(load_model(options.model, options.base_url), self._cache, options.progress)

    def analysis(self, save: bool = True) -> Analysis:
        options, recorded = self._options, keeping.recorded(self._store)
        if save and not set(self._ids).issuperset(self._known):
            save = False
            self._notes.append(
                "These are only some of the store's conversations, so it keeps no results."
            )
        briefs = self._read()
        sides = summing.sides(briefs, options.compare) if options.compare else None
        goals, vectors = self._goals(briefs)
        assigned = goals.assign(vectors)
        seconds = goals.second_goals(briefs, assigned.ids, self._embed)
        completion, work_left = self._completion(briefs, recorded.waiting)
        chances = (
            [None] * len(briefs) if completion.probabilities is None else completion.probabilities
        )
        statuses = [
            self._status(*pair, recorded.waiting) for pair in zip(briefs, chances, strict=True)
        ]
        if recent := statuses.count("ongoing"):
            self._notes.append(
                f"{recent:,} may still be going on, and are in no rate: see --idle-minutes."
            )
        doubts = [recorded.doubts.get(brief.id) for brief in briefs]
        escalations = [doubt.escalations if doubt else 0 for doubt in doubts]
        outcomes = self._outcomes(recorded.outcomes)
        unfinished = [status == "unfinished" for status in statuses]
        risks, signs = failure_risks(briefs, assigned.ids, escalations, unfinished, outcomes)
        trees = self._trees(assigned.ids)
        findings = []
        for at, brief in enumerate(briefs):
            is_open = statuses[at] == "waiting" or (
                statuses[at] == "ongoing" and (chances[at] or 0) < 0.5
            )
            chance = None if is_open else chances[at]
            findings.append(
                Finding(
                    id=brief.id,
                    goal=assigned.ids[at],
                    second_goal=seconds.get(at),
                    fit=round(float(assigned.fit[at]), 3),
                    poor_fit=bool(assigned.poor[at]) or not brief.request,
                    status=statuses[at],
                    complete=None if chance is None else not unfinished[at],
                    p_complete=None if chance is None else round(float(chance), 4),
                    failure_risk=round(float(risks[at]), 4),
                    signs=signs[at],
                    success=outcomes.get(brief.id),
                    escalations=escalations[at],
                    confidence=getattr(doubts[at], "confidence", None),
                    tree=trees.get(at),
                    work_left=work_left.get(at),
                )
            )
        summaries = summing.summarise(goals.known, findings, briefs)
        comparison = summing.compare(findings, summaries, *sides) if sides else None
        analysis = Analysis(
            created=time.time(),
            embedder=self._embed.name,
            goal_method=str(options.goals),
            completion_method=options.completion,
            completion=summing.completion_of(findings),
            completion_f1=completion.f1,
            stability=self._stability(vectors, assigned.ids),
            notes=self._notes,
            alerts=summing.alerts_of(summaries, comparison),
            comparison=comparison,
            goals=summaries,
            conversations=findings,
        )
        if save:
            options.progress("Saving")
            keeping.save(self._store, analysis, goals, completion.model, self._fitted_on)
        return analysis

    def _read(self) -> list[Brief]:
        options, briefs, materials = self._options, [], []
        drawn = sorted(self._ids, key=lambda id: digest([options.seed, id]))
        self._trained = set(drawn[: endings.MOST_TRAINED])
        parts = batches(self._store.conversations(self._ids), 300)
        jobs = ((part, self._trained & {c.id for c in part}, options.seed) for part in parts)
        for some, material in spread(lambda: _read, jobs, options.ray):
            briefs += some
            materials.append(material)
            options.progress(f"Reading {len(briefs):,} of {len(self._ids):,}")
        if not any(brief.request for brief in briefs):
            raise InputError(
                "There is no conversation with a user's message: import or record some."
            )
        self._ids = [brief.id for brief in briefs]
        self._material = endings.Material.joined(materials)
        return briefs

    def _goals(self, briefs: list[Brief]) -> tuple[Goals, Vectors]:
        options, earlier = self._options, self._earlier
        self._texts = [brief.request for brief in briefs]
        self._announce()
        if options.goals == "guided":
            questions = [summary_question(text, options.context) for text in self._texts]
            self._texts = list(map(first_line, self._ask("Summarising", questions, 20, self._ids)))
        # Goals found on a few conversations are too coarse for twice as many.
        refit = options.refit or len(briefs) >= 2 * earlier.get("fitted_on", 0)
        refit |= earlier.get("goal_method") != options.goals
        name = (
            options.embedder
            or earlier.get("embedder")
            or embedder_for(self._texts[:: 1 + len(briefs) // 2000])
        )
        self._embed = Embedder(name, self._cache, options.ray, options.progress)
        vectors = self._embed(self._texts, dict(zip(self._texts, self._ids, strict=True)))
        goals = keeping.load_goals(self._store)
        if earlier and name != earlier["embedder"]:
            self._carry_over(goals, vectors)
            refit = True
        self._fitted_on = len(briefs) if refit else earlier["fitted_on"]
        options.progress("Finding goals")
        goals.update(vectors, self._texts, self._grouper(options.seed), options.seed, refit)
        return goals, vectors

    def _carry_over(self, goals: Goals, vectors: Vectors) -> None:
        """Old goals move to another embedder's space by way of their conversations."""
        owners = dict(zip(self._texts, self._ids, strict=True))
        before = replace(self._embed, name=self._earlier["embedder"])(self._texts, owners)
        nearest = (before @ np.array([goal.centroid for goal in goals.known]).T).argmax(1)
        for at, goal in enumerate(goals.known):
            centre = vectors[nearest == at].sum(0)
            goal.centroid, goal.floor = centre / (np.linalg.norm(centre) or 1), 0

    def _announce(self) -> None:
        options, calls = self._options, 0
        if options.goals == "guided":
            calls += self._ask.unanswered(
                [summary_question(t, options.context) for t in self._texts]
            )
        if options.goals != "local":
            calls += 3 * first_clusters(len(set(self._texts)))
        if calls := calls + len(self._ids) * (options.completion == "judge"):
            options.announce(f"This takes up to about {calls:,} calls to {self._ask.model.name}.")

    def _grouper(self, seed: int) -> Grouper:
        if self._options.goals == "local":
            return lambda vectors, texts: (cluster(vectors, texts), None)
        return Guided(self._ask, self._embed, seed, self._options.goals == "guided")

    def _stability(self, vectors: Vectors, labels: Labels) -> float | None:
        """Each other seed sees four fifths of the requests, or nothing would differ."""
        scores = []
        for seed in range(self._options.seed + 1, self._options.seed + 1 + self._options.stability):
            part = random.Random(seed).sample(range(len(labels)), len(labels) - len(labels) // 5)
            other = Goals()
            other.update(
                vectors[part], [self._texts[at] for at in part], self._grouper(seed), seed, True
            )
            scores.append(adjusted_rand_score(labels, other.assign(vectors).ids))
        return by_model.mean_of(scores)

    def _is_recent(self, brief: Brief) -> bool:
        return time.time() - (brief.time or 0) < 60 * self._options.idle_minutes

    def _completion(
        self, briefs: list[Brief], waiting: set[str]
    ) -> tuple[endings.Completion, dict[int, str]]:
        options, conversations = self._options, self._store.conversations(self._ids)
        options.progress("Judging completion")
        folds = np.array(
            [(brief.fingerprint >> options.seed % 8) % endings.FOLDS for brief in briefs]
        )
        if options.completion == "judge":
            return endings.Completion(by_model.judged(conversations, self._ask)), {}
        if options.completion != "learned":
            halves = (folds % 2).tolist() if options.completion == "lora" else None
            chances, left = by_model.by_end_tag(
                conversations, halves, str(options.model), options.seed, options.progress
            )
            return endings.Completion(chances), left
        trained = np.array([b.id in self._trained and b.id not in waiting for b in briefs])
        settled = trained & ~np.array(list(map(self._is_recent, briefs)))
        trained = settled if settled.sum() >= 2 * endings.FEWEST else trained
        completion = endings.learn(self._material, self._ids, folds, trained)
        self._notes += filter(None, [completion.problem])
        return completion, {}

    def _status(self, brief: Brief, chance: float | None, waiting: set[str]) -> Status:
        if brief.id in waiting:
            return "waiting"
        # Even if it looks over: counting only those would flatter the latest version.
        if self._is_recent(brief):
            return "ongoing"
        if brief.handed_off:
            return "handed off"
        return "unknown" if chance is None else "finished" if chance >= 0.5 else "unfinished"

    def _outcomes(self, stored: dict[str, bool]) -> dict[str, bool]:
        given = self._options.outcomes
        if strangers := given.keys() - set(self._ids):
            self._notes.append(
                f"{len(strangers):,} outcomes name no conversation, such as {min(strangers)!r}."
            )
        self._store.set_outcomes(given)
        return stored | dict(given)

    def _trees(self, goals: Labels) -> dict[int, Any]:
        each = self._options.trees
        chosen: Sequence[int] = [
            at for id in np.unique(goals) for at in np.flatnonzero(goals == id)[:each]
        ]
        trees = {}
        for number, at in enumerate(chosen):
            self._options.progress(f"Growing tree {number + 1:,} of {len(chosen):,}")
            if conversation := self._store.get(self._ids[at]):
                trees[at] = by_model.tree_statistics(conversation, self._ask.model)
        if missing := sum(tree is None for tree in trees.values()):
            self._notes.append(
                f"{missing:,} conversations had no answer, or were too long for a tree."
            )
        return trees
