"""Learn-then-Test: finding the lowest threshold whose error rate is provably below a risk."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from agentguard.errors import InputError

THRESHOLDS = [step / 100 for step in range(1, 100)]

Starts = Sequence[tuple[float, float]]
"""A pair for each sequence of tests: the share of labels let through at which the sequence begins,
and the sequence's share of the "doubt", which is the allowed failure chance, 1 - certainty."""

SPREAD_OUT: Starts = ((0.0, 0.2), (0.15, 0.3), (0.45, 0.5))
"""The starts to use when nothing is known about where the errors lie."""

_BETS = (0.1, 0.25, 0.5, 0.75, 0.95)
_MOST_NEEDED = 1 << 20
_LUCK = 0.01

Tally = Counter[tuple[int, int]]
"""How many conversations have each pair of (writes let through, wrong ones among them)."""


class Scored(NamedTuple):
    """A labelled action, with the highest threshold at which it would run unasked."""

    score: float
    correct: bool
    conversation: str


class NotEnoughLabelsError(InputError):
    """The labels support no threshold at the chosen risk.

    Attributes:
        more: About how many more labels are needed. None if more similar labels would not help.
    """

    def __init__(self, message: str, more: int | None) -> None:
        super().__init__(message)
        self.more = more


class RiskTest:
    """Tests each threshold against the hypothesis that it lets too many wrong writes through.

    Args:
        actions: The labelled actions. They must have been drawn without regard to their scores.
        risk: The largest share of wrong writes that is allowed among those that run unasked.

    Attributes:
        most_writes: The most actions of one conversation that any threshold lets through.
    """

    def __init__(self, actions: Iterable[Scored], risk: float) -> None:
        ordered = sorted(actions)
        self._risk, self._size = risk, len(ordered)
        self._tallies = list(_tallies(ordered))
        self.most_writes = max((ran for ran, _ in self._tallies[-1][1]), default=1)

    def lowest_threshold(self, doubt: float, starts: Starts = SPREAD_OUT) -> float | None:
        """Return the lowest threshold that keeps the risk, or None if there is none.

        Args:
            doubt: The chance that the answer may be wrong, which is 1 minus the certainty.
            starts: Where the tests begin. These must not depend on this test's labels.
        """
        return self._search(self._tallies, self._size, doubt, starts)

    def strongest_share(self) -> float:
        """Return the share of the actions let through by the threshold with the lowest p-value."""
        tally = min((tally for _, tally in self._tallies), key=self._p_value)
        return _let_through(tally) / max(self._size, 1)

    def shortage(
        self, doubt: float, promise: str, starts: Starts = SPREAD_OUT, labels: int | None = None
    ) -> NotEnoughLabelsError:
        """Return the error that says why no threshold passed, and what would help.

        Args:
            doubt: As for `lowest_threshold`.
            promise: Words for what was asked, such as "a risk of 5% with 90% certainty".
            starts: As for `lowest_threshold`.
            labels: How many labels the user gave, if this test had only a part of them.
        """
        size, labels = self._size, labels or self._size
        least = math.ceil(math.log(doubt) / math.log1p(-self._risk))
        if not size:
            message = f"There are no labels, and {promise} needs at least {least}."
            return NotEnoughLabelsError(message, least)
        needed = self._size_needed(doubt, starts) if size < least or self._has_safe_part() else None
        if needed or size < least:
            more = math.ceil(((needed or least) - size) * labels / size)
            advice = f"label {'about' if needed else 'at least'} {more} more"
            return NotEnoughLabelsError(
                f"{labels} labels are too few for {promise}: {advice}.", more
            )
        passable = self._tallies[-1][1]
        found = f"every one of these {labels} writes is held whatever the threshold is"
        if passable:
            found = (
                f"the scores do not separate right writes from wrong ones: of these {labels} "
                "writes, the surest are wrong too often as well "
                f"({_wrong(passable) / _let_through(passable):.0%} overall)"
            )
        return NotEnoughLabelsError(
            f"No threshold keeps {promise}, because {found}. More labels will not help these "
            "scores. Add rules or a verify check, or raise the risk.",
            None,
        )

    def _search(
        self, tallies: Sequence[tuple[float, Tally]], size: int, doubt: float, starts: Starts
    ) -> float | None:
        """Test from strict to lax. A test that passes hands its share of the doubt to the next.

        One sequence would end at the first unlucky error among the surest actions, so others may
        begin further down.
        """
        best, cleared, budget = None, 0, 0.0
        for threshold, tally in tallies:
            ran = _let_through(tally)
            flawless: Tally = Counter()
            for (count, _), conversations in tally.items():
                flawless[count, 0] += conversations
            is_last = threshold == THRESHOLDS[0]
            ready = sum(share for start, share in starts if ran >= start * size or is_last)
            # A test that not even flawless labels could pass is skipped, and spends nothing.
            if self._p_value(flawless) > budget + ready * doubt:
                continue
            budget += ready * doubt
            starts = [(start, share) for start, share in starts if ran < start * size]
            if self._p_value(tally) > budget:
                budget = 0.0
            elif ran > cleared:  # Go lower only if that lets more labelled writes through.
                best, cleared = threshold, ran
        return best

    def _p_value(self, tally: Tally) -> float:
        risk = self._risk
        if self.most_writes == 1:
            return binomial_cdf(tally[1, 1], tally[1, 0] + tally[1, 1], risk)
        # Use a betting test with one bet for each conversation, whose writes may fail together.
        worst = self.most_writes * (1 - risk)
        gains = [((risk * ran - wrong) / worst, count) for (ran, wrong), count in tally.items()]
        wealths = [sum(count * math.log1p(bet * gain) for gain, count in gains) for bet in _BETS]
        return 1 / max(1, sum(math.exp(min(wealth, 700)) for wealth in wealths) / len(_BETS))

    def _has_safe_part(self) -> bool:
        """Return whether the writes above some threshold meet the risk, and not merely by luck."""
        parts = [(_wrong(tally), _let_through(tally)) for _, tally in self._tallies if tally]
        overall = parts[-1][0] / parts[-1][1] if parts else 1.0
        return overall < self._risk or any(
            wrong < self._risk * ran and binomial_cdf(wrong, ran, overall) < _LUCK
            for wrong, ran in parts
            if overall < 1
        )

    def _size_needed(self, doubt: float, starts: Starts) -> int | None:
        """Return how many labels would pass, if the further ones looked just like these."""
        size = needed = self._size
        while (needed := math.ceil(needed * 1.2)) < min(_MOST_NEEDED, 100 * size / self._risk):
            scaled = [
                (threshold, Counter({pair: round(n * needed / size) for pair, n in tally.items()}))
                for threshold, tally in [*self._tallies[::4], self._tallies[-1]]
            ]
            if self._search(scaled, needed, doubt, starts):
                return needed
        return None


def binomial_cdf(successes: int, trials: int, chance: float) -> float:
    """Return the probability of at most this many successes."""
    if successes >= trials or successes < 0:
        return float(successes >= 0)
    if successes > trials * chance:
        return 1 - binomial_cdf(trials - successes - 1, trials, 1 - chance)
    ways = (
        math.lgamma(trials + 1) - math.lgamma(successes + 1) - math.lgamma(trials - successes + 1)
    )
    total = term = math.exp(
        ways + successes * math.log(chance) + (trials - successes) * math.log1p(-chance)
    )
    for count in range(successes, 0, -1):
        term *= count * (1 - chance) / ((trials - count + 1) * chance)
        total += term
        if term <= total * 1e-12:
            break
    return min(1.0, total)


def _tallies(ordered: Sequence[Scored]) -> Iterator[tuple[float, Tally]]:
    """Yield what each threshold lets through, from the strictest threshold down."""
    waiting = list(ordered)
    counts: dict[str, tuple[int, int]] = {}
    tally: Tally = Counter()
    for threshold in reversed(THRESHOLDS):
        while waiting and waiting[-1].score >= threshold - 1e-9:
            action = waiting.pop()
            ran, wrong = before = counts.get(action.conversation, (0, 0))
            counts[action.conversation] = after = ran + 1, wrong + (not action.correct)
            tally[before] -= ran > 0
            tally[after] += 1
        yield threshold, +tally


def _let_through(tally: Tally) -> int:
    return sum(ran * count for (ran, _), count in tally.items())


def _wrong(tally: Tally) -> int:
    return sum(wrong * count for (_, wrong), count in tally.items())
