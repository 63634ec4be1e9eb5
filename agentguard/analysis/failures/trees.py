"""Measuring how unsure a model would have been of the agent's last answer in a logged chat."""

from __future__ import annotations

import numpy as np

from agentguard.analysis.goals.features import Labels
from agentguard.analysis.model_client import ModelClient
from agentguard.analysis.options import Options
from agentguard.errors import InputError
from agentguard.guard import Guard
from agentguard.messages import Json
from agentguard.models import Model
from agentguard.store import Store
from agentguard.traces import Conversation

_MAX_TOKENS = 48


def measure_trees(
    store: Store, ids: list[str], goals: Labels, options: Options, client: ModelClient
) -> dict[int, Json | None]:
    """Measure a response tree for the first `options.trees` conversations of each goal.

    The result is keyed by index into `ids`, and has None where no tree could be grown.
    """
    chosen = [at for id in np.unique(goals) for at in np.flatnonzero(goals == id)[: options.trees]]
    trees = {}
    for number, at in enumerate(chosen, 1):
        options.progress(f"Growing tree {number:,} of {len(chosen):,}")
        if conversation := store.get(ids[at]):
            trees[int(at)] = _measure(conversation, client.model)
    return trees


def _measure(conversation: Conversation, model: Model) -> Json | None:
    if not model.capabilities.trees:
        raise InputError(f"{model.name} cannot list its continuations: use an hf: or vllm: model.")
    messages = conversation.messages
    last = max((at for at, m in enumerate(messages) if at and m["role"] == "assistant"), default=0)
    guard = Guard(model, policy="greedy", max_tokens=_MAX_TOKENS, store=False)
    try:
        tree = guard.decide(messages[:last], conversation.extras.get("tools")).tree
    except InputError:  # The conversation has no answer, or is longer than the model's context.
        return None
    measures = {"leaf_count", "best_logprob", "covered_mass", "entropy"}
    return tree.model_dump(include=measures) if tree else None
