"""The built-in selection policies. To add one, write its `Policy` and list it in `POLICIES`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from agentguard.errors import InputError
from agentguard.selection.auto import AUTO
from agentguard.selection.policy import (
    AGGREGATES,
    Policy,
    Score,
    has_probabilities,
    soft_score,
    vote_share,
)
from agentguard.selection.proposals import Option


def soft_sc(aggregate: str = "mean") -> Policy:
    """Soft Self-Consistency, by the "mean", "min" or length-normalised "product"."""
    if aggregate not in AGGREGATES:
        raise InputError(f"Unknown aggregate {aggregate!r}: use {', '.join(AGGREGATES)}.")
    name = "soft-sc" if aggregate == "mean" else f"soft-sc-{aggregate}"
    return Policy(name, partial(soft_score, aggregate))


def majority_probability(leader: int, runner_up: int) -> float:
    """P(X > 1/2) for X ~ Beta(leader + 1, runner_up + 1)."""
    trials = leader + runner_up + 1
    return sum(math.comb(trials, wins) for wins in range(leader + 1)) / (1 << trials)


def _majority_is_clear(threshold: float, options: Sequence[Option]) -> bool:
    leader, runner_up, *_ = sorted([0, *(option.count for option in options)], reverse=True)
    return majority_probability(leader, runner_up) >= threshold


def adaptive_sc(threshold: float = 0.8) -> Policy:
    """Majority voting that stops once the leader has a `threshold` chance of truly leading."""
    return Policy("adaptive-sc", vote_share, partial(_majority_is_clear, threshold))


def adaptive_soft_sc(tau: float = 0.95, aggregate: str = "mean") -> Policy:
    """Soft-SC that stops once the samples' least token probabilities add up to `tau`."""

    def enough(options: Sequence[Option]) -> bool:
        if not has_probabilities(options):
            return _majority_is_clear(0.8, options)
        proposals = (proposal for option in options for proposal in option.proposals)
        return sum(min(proposal.probabilities, default=0) for proposal in proposals) >= tau

    return Policy("adaptive-soft-sc", soft_sc(aggregate).score, enough)


POLICIES = {
    policy.name: policy
    for policy in (
        AUTO,
        Policy("greedy", soft_sc().score, greedy=True),
        Policy("sc", vote_share),
        adaptive_sc(),
        *map(soft_sc, AGGREGATES),
        adaptive_soft_sc(),
    )
}


def as_policy(spec: str | Policy | Score) -> Policy:
    """Return the policy for a built-in name, a scoring function or a `Policy`."""
    if isinstance(spec, Policy):
        return spec
    if callable(spec):
        return Policy(getattr(spec, "__name__", "custom"), spec)
    if spec not in POLICIES:
        raise InputError(f"Unknown policy {spec!r}: use one of {', '.join(POLICIES)}.")
    return POLICIES[spec]
