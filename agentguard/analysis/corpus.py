"""One pass over the conversations, which keeps only what the later stages need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from agentguard._internal.parallel import spread
from agentguard.analysis.briefs import Brief, brief_of
from agentguard.analysis.completion.endings import MOST_TRAINED, Material
from agentguard.analysis.options import Options
from agentguard.errors import InputError
from agentguard.store import Store
from agentguard.store.database import batches
from agentguard.traces import Conversation
from agentguard.traces.conversation import digest


class Corpus(NamedTuple):
    ids: list[str]
    briefs: list[Brief]
    material: Material
    trained: set[str]
    """The ids of those that endings may be learned from."""


def read_corpus(store: Store, ids: Sequence[str], options: Options) -> Corpus:
    trained = set(sorted(ids, key=lambda id: digest([options.seed, id]))[:MOST_TRAINED])
    parts = batches(store.conversations(ids), 300)
    jobs = ((part, trained & {c.id for c in part}, options.seed) for part in parts)
    briefs, materials = [], []
    for some, material in spread(lambda: _read, jobs, options.ray):
        briefs += some
        materials.append(material)
        options.progress(f"Reading {len(briefs):,} of {len(ids):,}")
    if not any(brief.request for brief in briefs):
        raise InputError("There is no conversation with a user's message: import or record some.")
    return Corpus([brief.id for brief in briefs], briefs, Material.joined(materials), trained)


def _read(job: tuple[list[Conversation], set[str], int]) -> tuple[list[Brief], Material]:
    conversations, trained, seed = job
    briefs = list(map(brief_of, conversations))
    seeds = {brief.id: brief.fingerprint + seed for brief in briefs if brief.id in trained}
    return briefs, Material.of(conversations, seeds)
