"""Whether each conversation reached its end, by the chosen method."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from agentguard.analysis import by_model
from agentguard.analysis.briefs import Brief
from agentguard.analysis.completion import endings
from agentguard.analysis.completion.endings import Completion
from agentguard.analysis.corpus import Corpus
from agentguard.analysis.model_client import Asker
from agentguard.analysis.options import Options
from agentguard.analysis.results import Status
from agentguard.store import Store


class Ending(NamedTuple):
    status: Status
    chance: float | None
    """That it is complete. None where that cannot be told yet."""
    work_left: str | None


@dataclass
class Finishing:
    corpus: Corpus
    options: Options
    store: Store
    asker: Callable[[], Asker]
    waiting: set[str]
    """The ids of those that wait for a review."""

    def calls(self) -> int:
        return len(self.corpus.ids) * (self.options.completion == "judge")

    def judge(self) -> tuple[Completion, list[Ending]]:
        self.options.progress("Judging completion")
        completion, work_left = self._completion()
        chances = completion.probabilities
        return completion, [
            self._ending(brief, None if chances is None else float(chances[at]), work_left.get(at))
            for at, brief in enumerate(self.corpus.briefs)
        ]

    def _completion(self) -> tuple[Completion, dict[int, str]]:
        options, corpus = self.options, self.corpus
        conversations = self.store.conversations(corpus.ids)
        folds = np.array(
            [(brief.fingerprint >> options.seed % 8) % endings.FOLDS for brief in corpus.briefs]
        )
        if options.completion == "judge":
            return Completion(by_model.judged(conversations, self.asker())), {}
        if options.completion != "learned":
            halves = (folds % 2).tolist() if options.completion == "lora" else None
            chances, left = by_model.by_end_tag(
                conversations, halves, str(options.model), options.seed, options.progress
            )
            return Completion(chances), left
        trained = np.array([id in corpus.trained and id not in self.waiting for id in corpus.ids])
        settled = trained & ~np.array(list(map(self._is_recent, corpus.briefs)))
        trained = settled if settled.sum() >= 2 * endings.FEWEST else trained
        return endings.learn(corpus.material, corpus.ids, folds, trained), {}

    def _ending(self, brief: Brief, chance: float | None, work_left: str | None) -> Ending:
        looks_over = (chance or 0) >= 0.5
        if brief.id in self.waiting:
            return Ending("waiting", None, work_left)
        # Even if it looks over: counting only those would flatter the latest version.
        if self._is_recent(brief):
            return Ending("ongoing", chance if looks_over else None, work_left)
        if brief.handed_off:
            return Ending("handed off", chance, work_left)
        if chance is None:
            return Ending("unknown", None, work_left)
        return Ending("finished" if looks_over else "unfinished", chance, work_left)

    def _is_recent(self, brief: Brief) -> bool:
        return time.time() - (brief.time or 0) < 60 * self.options.idle_minutes
