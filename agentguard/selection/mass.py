"""An action's mass: the summed probability of all the known ways in which the model writes it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from statistics import fmean

from agentguard.selection.proposals import Proposal


def masses(proposals: Iterable[Proposal]) -> dict[Hashable, float]:
    """Return, for each action's key, the summed probability of its distinct finished paths."""
    paths = {
        tuple([token.id for token in proposal.path]): proposal
        for proposal in {id(proposal): proposal for proposal in proposals}.values()
        if proposal.layout and not proposal.problem
    }
    # Paths to one action that agree up to the first prose argument estimate the same
    # probability, so average them instead of adding them up.
    events: dict[tuple[Hashable, Hashable], list[float]] = {}
    for ids, proposal in paths.items():
        prose = proposal.prose_tokens
        logprob = sum([token.logprob for i, token in enumerate(proposal.path) if i not in prose])
        event = proposal.key, ids[: min(prose, default=None)]
        events.setdefault(event, []).append(math.exp(logprob) * _chance_of_ending(ids, paths))
    totals: dict[Hashable, float] = {}
    for (key, _), estimates in events.items():
        totals[key] = min(1.0, totals.get(key, 0.0) + fmean(estimates))
    return totals


def _chance_of_ending(
    ids: tuple[Hashable, ...], paths: dict[tuple[Hashable, ...], Proposal]
) -> float:
    """Return the chance that the text ends here: 1 minus that of the known next tokens."""
    length = len(ids)
    if not paths[ids].path[-1].text:
        return 1.0
    onward = {
        other[length]: proposal.path[length].logprob
        for other, proposal in paths.items()
        if len(other) > length and other[:length] == ids
    }
    return max(0.0, 1 - sum(map(math.exp, onward.values())))
