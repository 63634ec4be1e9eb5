"""What a selection policy is, and the two scores that the built-in policies share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agentguard.errors import InputError
from agentguard.selection.proposals import Option

Score = Callable[[Option, Sequence[Option]], float]


@dataclass(frozen=True)
class Policy:
    """A way to choose one of a step's distinct actions, which are called options.

    Example:
        Policy("shortest", lambda option, options: -len(option.action.text))

    Attributes:
        name: The name that decisions and reports show.
        score: Rates one option, given all of them. The highest wins, and the earliest wins a tie.
        enough: Says after each sample whether to stop drawing. Without it, all k are drawn.
        tiers: Gives each option a rank that counts before its score.
        greedy: Whether to draw only one sample, at temperature 0.
        frugal: Whether a hosted model draws one sample first, and more only for a guarded action.
            `auto.samples_wanted` then decides how many, in place of `enough`.
        reads_tree: Whether actions in the response tree compete, even if no sample drew them.
    """

    name: str
    score: Score
    enough: Callable[[Sequence[Option]], bool] | None = None
    tiers: Callable[[Sequence[Option]], Sequence[tuple[float, ...]]] | None = None
    greedy: bool = False
    frugal: bool = False
    reads_tree: bool = False

    def rank(self, options: Sequence[Option]) -> list[tuple[Option, float]]:
        """Return the options with their scores, the best first."""
        scores = [float(self.score(option, options)) for option in options]
        if not all(map(math.isfinite, scores)):
            raise InputError(f"The policy {self.name!r} gave {scores}: return finite numbers.")
        tiers = self.tiers(options) if self.tiers else [()] * len(options)
        # Rounded, so that the order of floating-point sums never breaks a tie.
        order = sorted(
            range(len(options)), key=lambda i: (tiers[i], round(scores[i], 12)), reverse=True
        )
        return [(options[i], scores[i]) for i in order]


def _geometric_mean(probabilities: Sequence[float]) -> float:
    return math.prod(p ** (1 / len(probabilities)) for p in probabilities)


AGGREGATES: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": lambda probabilities: sum(probabilities) / len(probabilities),
    "min": min,
    "product": _geometric_mean,
}


def vote_share(option: Option, options: Sequence[Option]) -> float:
    """Return the share of the samples that proposed this option."""
    return option.count / sum(other.count for other in options)


def has_probabilities(options: Sequence[Option]) -> bool:
    """Return whether the step has token probabilities, from the model or from a scorer."""
    return any(option.best.probabilities for option in options)


def soft_score(aggregate: str, option: Option, options: Sequence[Option]) -> float:
    """Return the Soft-SC score of the option's best sample, or its votes without probabilities."""
    if not has_probabilities(options):
        return vote_share(option, options)
    scored = (proposal.probabilities for proposal in option.proposals + option.found)
    return max(map(AGGREGATES[aggregate], filter(None, scored)), default=0.0)
