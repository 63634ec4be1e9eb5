"""The policies: pure functions over a step's distinct actions."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from agentguard.errors import InputError
from agentguard.selection.proposals import Option

Score = Callable[[Option, Sequence[Option]], float]

_WEIGHT_OF_MASS = 0.05


@dataclass(frozen=True)
class Policy:
    name: str
    score: Score
    """Rates one option among all. The highest wins, and the first drawn wins a tie."""
    enough: Callable[[Sequence[Option]], bool] | None = None
    """Asked after each sample. Without it, all k are drawn."""
    tiers: Callable[[Sequence[Option]], Sequence[tuple[float, ...]]] | None = None
    """A rank for each option that counts before its score."""
    greedy: bool = False
    """Draw one sample, at temperature 0."""
    frugal: bool = False
    """On a remote model, draw one sample, and more only if it needs guarding."""
    reads_tree: bool = False
    """Actions that the response tree holds are options too, even if no sample drew them."""

    def rank(self, options: Sequence[Option]) -> list[tuple[Option, float]]:
        scores = [float(self.score(option, options)) for option in options]
        if not all(map(math.isfinite, scores)):
            raise InputError(f"The policy {self.name!r} gave {scores}: return finite numbers.")
        tiers = self.tiers(options) if self.tiers else [()] * len(options)
        # Rounded, so that the order of floating-point sums never breaks a tie.
        order = sorted(
            range(len(options)), key=lambda i: (tiers[i], round(scores[i], 12)), reverse=True
        )
        return [(options[i], scores[i]) for i in order]

    @staticmethod
    def of(spec: str | Policy | Score) -> Policy:
        if isinstance(spec, Policy):
            return spec
        if callable(spec):
            return Policy(getattr(spec, "__name__", "custom"), spec)
        if spec not in POLICIES:
            raise InputError(f"Unknown policy {spec!r}: use one of {', '.join(POLICIES)}.")
        return POLICIES[spec]


def _geometric_mean(probabilities: Sequence[float]) -> float:
    return math.prod(p ** (1 / len(probabilities)) for p in probabilities)


AGGREGATES: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": lambda probabilities: sum(probabilities) / len(probabilities),
    "min": min,
    "product": _geometric_mean,
}


def vote_share(option: Option, options: Sequence[Option]) -> float:
    return option.count / sum(other.count for other in options)


def _has_probabilities(options: Sequence[Option]) -> bool:
    return any(option.best.probabilities for option in options)


def _soft_score(aggregate: str, option: Option, options: Sequence[Option]) -> float:
    """Duplicates are not added up: an action scores what its best sample does."""
    if not _has_probabilities(options):
        return vote_share(option, options)
    scored = (proposal.probabilities for proposal in option.proposals + option.found)
    return max(map(AGGREGATES[aggregate], filter(None, scored)), default=0.0)


def soft_sc(aggregate: str = "mean") -> Policy:
    """Soft Self-Consistency, by the "mean", "min" or length-normalised "product"."""
    if aggregate not in AGGREGATES:
        raise InputError(f"Unknown aggregate {aggregate!r}: use {', '.join(AGGREGATES)}.")
    name = "soft-sc" if aggregate == "mean" else f"soft-sc-{aggregate}"
    return Policy(name, partial(_soft_score, aggregate))


def majority_probability(leader: int, runner_up: int) -> float:
    """P(X > 1/2) for X ~ Beta(leader + 1, runner_up + 1)."""
    trials = leader + runner_up + 1
    return sum(math.comb(trials, wins) for wins in range(leader + 1)) / (1 << trials)


def _majority_is_clear(threshold: float, options: Sequence[Option]) -> bool:
    leader, runner_up, *_ = sorted([0, *(option.count for option in options)], reverse=True)
    return majority_probability(leader, runner_up) >= threshold


def adaptive_sc(threshold: float = 0.8) -> Policy:
    """Majority voting that stops once the leader is this likely to be the true one."""
    return Policy("adaptive-sc", vote_share, partial(_majority_is_clear, threshold))


def adaptive_soft_sc(tau: float = 0.95, aggregate: str = "mean") -> Policy:
    """Soft-SC that stops once the samples' least token probabilities add up to `tau`."""

    def enough(options: Sequence[Option]) -> bool:
        if not _has_probabilities(options):
            return _majority_is_clear(0.8, options)
        proposals = (proposal for option in options for proposal in option.proposals)
        return sum(min(proposal.probabilities, default=0) for proposal in proposals) >= tau

    return Policy("adaptive-soft-sc", soft_sc(aggregate).score, enough)


def _fluent_and_likely(option: Option, options: Sequence[Option]) -> float:
    """Soft-SC, which favours calls that leave nothing out, checked by how likely the action is."""
    votes = vote_share(option, options)
    if not _has_probabilities(options):
        return votes
    soft = _soft_score("mean", option, options)
    if option.action.source:
        # A command or an answer has no markup to even out its length, which then sways a mean.
        return soft * votes if option.mass is None else option.mass
    # A reply's mass falls with its length, and its votes do not.
    weight = votes if option.mass is None or option.best.is_reply else option.mass
    return soft * math.pow(weight, _WEIGHT_OF_MASS)


def _valid_then_heaviest_kind(options: Sequence[Option]) -> list[tuple[float, ...]]:
    """Valid actions first, and among them replying or the tool that most samples chose.

    Within that, an action that has just failed comes last, and a meaning goes by its votes.
    """
    # A reply that was cut off still counts for replying. An invalid call counts for nothing.
    kinds: list[Hashable] = [(o.valid or o.best.is_reply, o.best.kind) for o in options]
    weights = dict.fromkeys(kinds, 0)
    for kind, option in zip(kinds, options, strict=True):
        weights[kind] += option.count
    by_votes = any(o.best.is_reply and o.best.goes_by_votes for o in options)
    # Failure is only guessed from a result's words, so it gives way only to what a sample drew.
    any_failed = any(o.just_failed for o in options)
    return [
        (
            o.valid,
            weights[kind],
            any_failed and o.count > 0 and not o.just_failed,
            o.count * (by_votes and o.best.is_reply),
        )
        for kind, o in zip(kinds, options, strict=True)
    ]


POLICIES = {
    policy.name: policy
    for policy in (
        Policy(
            "auto",
            _fluent_and_likely,
            tiers=_valid_then_heaviest_kind,
            frugal=True,
            reads_tree=True,
        ),
        Policy("greedy", soft_sc().score, greedy=True),
        Policy("sc", vote_share),
        adaptive_sc(),
        *map(soft_sc, AGGREGATES),
        adaptive_soft_sc(),
    )
}
