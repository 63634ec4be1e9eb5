"""Giving each conversation a status, by the method of judging completion that the options name."""

from __future__ import annotations

import time
from typing import NamedTuple

import numpy as np

from agentguard.analysis.briefs import Brief
from agentguard.analysis.completion import learned
from agentguard.analysis.completion.judge import score_by_judge
from agentguard.analysis.completion.learned import CompletionScores
from agentguard.analysis.corpus import Corpus
from agentguard.analysis.model_client import ModelClient
from agentguard.analysis.options import Options
from agentguard.analysis.results import Status
from agentguard.store import Store
from agentguard.store.analyses import waiting_conversations


class Ending(NamedTuple):
    """How one conversation ended."""

    status: Status
    p_complete: float | None
    """The probability that it is complete, or None if that cannot be told yet."""
    work_left: str | None
    """How an end-tag model expects an unfinished conversation to go on."""


def find_endings(
    store: Store, corpus: Corpus, options: Options, client: ModelClient
) -> tuple[CompletionScores, list[Ending]]:
    """Return the method's scores, and the ending of each conversation of the corpus."""
    options.progress("Judging completion")
    waiting = waiting_conversations(store.database)
    idle_since = time.time() - 60 * options.idle_minutes
    recent = np.array([(brief.time or 0) > idle_since for brief in corpus.briefs])
    # Copies of one conversation share a fold, so none is scored by a model that saw another.
    folds = np.array([(b.fingerprint >> options.seed % 8) % learned.FOLDS for b in corpus.briefs])
    if options.completion == "learned":
        trained = np.array([id in corpus.trainable and id not in waiting for id in corpus.ids])
        if (trained & ~recent).sum() >= 2 * learned.FEWEST_TRAINED:
            trained &= ~recent
        scores = learned.score_by_logs(corpus.features, corpus.ids, folds, trained)
    elif options.completion == "judge":
        scores = CompletionScores(score_by_judge(store.conversations(corpus.ids), client))
    else:
        from agentguard.analysis.completion.end_tag import score_by_end_tag  # It needs torch.

        scores = score_by_end_tag(store.conversations(corpus.ids), (folds % 2).tolist(), options)
    endings = []
    for at, brief in enumerate(corpus.briefs):
        chance = None if scores.probabilities is None else float(scores.probabilities[at])
        status, chance = _status(brief, chance, brief.id in waiting, recent[at])
        endings.append(Ending(status, chance, scores.work_left.get(at)))
    return scores, endings


def _status(
    brief: Brief, chance: float | None, is_waiting: bool, is_recent: bool
) -> tuple[Status, float | None]:
    looks_over = (chance or 0) >= 0.5
    if is_waiting:
        return "waiting", None
    # A recent conversation is "ongoing" even if it looks finished. Counting only the recent ones
    # that look finished would inflate the completion rate.
    if is_recent:
        return "ongoing", chance if looks_over else None
    if brief.handed_off:
        return "handed off", chance
    if chance is None:
        return "unknown", None
    return "finished" if looks_over else "unfinished", chance
