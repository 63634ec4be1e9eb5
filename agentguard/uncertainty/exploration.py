"""Getting a step's response tree, and showing it to the user's callback while it grows."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace

from agentguard._internal.callbacks import notify
from agentguard._internal.flow import Flow, perform
from agentguard.models import Draw, Request, Sample
from agentguard.selection import Reader
from agentguard.selection.sampler import Sampler
from agentguard.uncertainty.growth import grow_tree
from agentguard.uncertainty.tree import ResponseTree

logger = logging.getLogger("agentguard")

OnTree = Callable[[ResponseTree], object]


def tree_progress(
    on_tree: OnTree | None, request: Request, reader: Reader
) -> Callable[[list[Sample]], None] | None:
    """Turn a back end's progress into trees for the user's callback."""
    alpha, root = request.alpha, len(request.prefix)
    if on_tree is None or alpha is None:
        return None

    def on_paths(paths: list[Sample]) -> None:
        tree = grow_tree(paths, reader, alpha, request.max_nodes, root=root, conditional=root > 0)
        notify(on_tree, tree)

    return on_paths


def explore(sampler: Sampler, on_tree: OnTree | None) -> Flow[ResponseTree | None]:
    """Return the response tree, asking the back end for it if it did not come with the samples."""
    request, alpha, chosen = sampler.request, sampler.request.alpha, sampler.chosen
    if alpha is None or sampler.basis != "logprobs" or chosen.layout is None:
        return None
    root = chosen.tokens_in((chosen.layout.start,) * 2).start if chosen.after_thought else 0
    prefix, hidden = chosen.sample.tokens[:root], chosen.sample.hidden_thoughts
    thought = [token.id for token in prefix]

    def share_the_thought(samples: list[Sample]) -> list[Sample]:
        return [s for s in samples if [token.id for token in s.tokens[:root]] == thought]

    known = [chosen.sample] if hidden else share_the_thought([p.sample for p in sampler.proposals])
    draw = (
        sampler.first_draw if sampler.first_draw and sampler.first_draw.paths and not root else None
    )
    abilities = sampler.model.capabilities
    worth_asking = not abilities.remote or sampler.is_guarded(chosen)
    if not draw and abilities.trees and worth_asking and request.meter.affordable(1):
        request = replace(request, n=0, prefix=prefix, known=known, stream=False)
        request.on_paths = tree_progress(on_tree, request, sampler.reader)
        try:
            draw = yield from perform(sampler.model.sample, request)
        except Exception as error:
            logger.warning("The tree is built from the samples alone after %r", error)
        if draw and not root:
            sampler.rank(draw)
    draw = draw or Draw([])
    tree = grow_tree(
        share_the_thought(draw.paths or []) + known,
        sampler.reader,
        alpha,
        request.max_nodes,
        root=root,
        cut=draw.cut,
        partial=draw.paths is None,
        conditional=hidden or root > 0,
    )
    notify(on_tree, tree)
    return tree
