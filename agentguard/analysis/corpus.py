"""One pass over the conversations, which keeps only what the later stages need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from agentguard._internal.parallel import spread
from agentguard.analysis.briefs import Brief, brief_of
from agentguard.analysis.completion.features import EndFeatures
from agentguard.analysis.completion.learned import MOST_TRAINED
from agentguard.analysis.failures.trails import Trails
from agentguard.analysis.options import Options
from agentguard.errors import InputError
from agentguard.store import Store
from agentguard.store.database import batches
from agentguard.traces import Conversation
from agentguard.traces.conversation import digest


class Corpus(NamedTuple):
    """The conversations under analysis. All the lists and rows have the order of `ids`."""

    ids: list[str]
    briefs: list[Brief]
    features: EndFeatures
    trails: Trails
    trainable: set[str]
    """The ids of a random sample, from which the "learned" method may learn endings."""


def read_corpus(store: Store, ids: Sequence[str], options: Options, has_outcomes: bool) -> Corpus:
    """Read the conversations with these ids, a batch at a time.

    With `has_outcomes`, more is kept of each conversation, so that failures can be learned.
    """
    trainable = set(sorted(ids, key=lambda id: digest([options.seed, id]))[:MOST_TRAINED])
    parts = batches(store.conversations(ids), 300)
    jobs = ((part, trainable & {c.id for c in part}, options.seed, has_outcomes) for part in parts)
    briefs, features, trails = [], [], []
    for new_briefs, new_features, new_trails in spread(lambda: _read, jobs, options.ray):
        briefs += new_briefs
        features.append(new_features)
        trails.append(new_trails)
        options.progress(f"Reading {len(briefs):,} of {len(ids):,}")
    if not any(brief.opening for brief in briefs):
        raise InputError("There is no conversation with a user's message: import or record some.")
    read = [brief.id for brief in briefs]
    return Corpus(read, briefs, EndFeatures.joined(features), Trails.joined(trails), trainable)


def _read(
    job: tuple[list[Conversation], set[str], int, bool],
) -> tuple[list[Brief], EndFeatures, Trails]:
    conversations, trainable, seed, has_outcomes = job
    briefs = list(map(brief_of, conversations))
    seeds = {brief.id: brief.fingerprint + seed for brief in briefs if brief.id in trainable}
    return briefs, EndFeatures.of(conversations, seeds), Trails.of(conversations, has_outcomes)
