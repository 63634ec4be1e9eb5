"""Choosing the lowest threshold whose error rate is provably below a risk: Learn-then-Test."""

from __future__ import annotations

import math
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby

from agentguard.errors import InputError
from agentguard.risk.calibration import THRESHOLDS, Calibration, Label, Point, binomial_cdf

_BETS = (0.1, 0.25, 0.5, 0.75, 0.95)
_STARTS = ((0.0, 0.2), (0.15, 0.3), (0.45, 0.5))
"""Where each sequence of tests begins, as a share of the labels, and its share of the doubt."""
_MOST_NEEDED = 1 << 20
_LUCK = 0.01

Tally = Counter[tuple[int, int]]
"""How many conversations have each pair of (writes let through, wrong ones among them)."""


class NotEnoughLabelsError(InputError):
    def __init__(self, message: str, more: int | None) -> None:
        super().__init__(message)
        self.more = more
        """About how many more labels would do. None if more of the same would not."""


def p_value(tally: Tally, risk: float, most_writes: int) -> float:
    """Against the hypothesis that the error rate among the writes let through exceeds the risk."""
    if most_writes == 1:
        return binomial_cdf(tally[1, 1], tally[1, 0] + tally[1, 1], risk)
    # Each conversation is one bet, so steps that fail together count as the one event they are.
    worst = most_writes * (1 - risk)
    wealths = [
        sum(n * math.log1p(bet * (risk * ran - wrong) / worst) for (ran, wrong), n in tally.items())
        for bet in _BETS
    ]
    return 1 / max(1, sum(math.exp(min(wealth, 700)) for wealth in wealths) / len(_BETS))


def _tallies(labels: Sequence[Label]) -> Iterator[tuple[float, Tally]]:
    """From the strictest threshold down."""
    waiting = sorted(labels, key=lambda label: label.confidence)
    counts: dict[str, tuple[int, int]] = {}
    tally: Tally = Counter()
    for threshold in reversed(THRESHOLDS):
        while waiting and waiting[-1].confidence >= threshold - 1e-9:
            label = waiting.pop()
            ran, wrong = before = counts.get(label.conversation, (0, 0))
            counts[label.conversation] = after = ran + 1, wrong + (not label.correct)
            tally[before] -= ran > 0
            tally[after] += 1
        yield threshold, +tally


def _let_through(tally: Tally) -> int:
    return sum(ran * count for (ran, _), count in tally.items())


def _threshold(
    tallies: list[tuple[float, Tally]], size: int, risk: float, doubt: float, most_writes: int
) -> float | None:
    """Tests run from strict to lax. One that passes hands its share of the doubt to the next.

    A single sequence would end at the first unlucky error among the surest steps, so two more
    begin further down. Where each begins depends on the confidences alone, never on the labels.
    """
    best, cleared, budget, starts = None, 0, 0.0, list(_STARTS)
    for threshold, tally in tallies:
        ran = _let_through(tally)
        spotless = Counter({(count, 0): 0 for count, _ in tally})
        for (count, _), conversations in tally.items():
            spotless[count, 0] += conversations
        ready = sum(
            share for start, share in starts if ran >= start * size or threshold == THRESHOLDS[0]
        )
        # A test that not even flawless labels could pass is skipped, and spends nothing.
        if p_value(spotless, risk, most_writes) > budget + ready * doubt:
            continue
        budget += ready * doubt
        starts = [(start, share) for start, share in starts if ran < start * size]
        if p_value(tally, risk, most_writes) <= budget:
            # Below the least sure label there is no evidence, so the threshold stops there.
            best, cleared = (threshold, ran) if ran > cleared else (best, cleared)
        else:
            budget = 0.0
    return best


def curve(labels: Sequence[Label], writes_each: float | None = None) -> list[Point]:
    """`writes_each` is the mean of guarded writes in a conversation, where labels are a sample."""
    writes_each = writes_each or len(labels) / len({label.conversation for label in labels})
    ordered = sorted(labels, key=lambda label: label.confidence)
    scores = [label.confidence for label in ordered]
    wrong_below = [0, *accumulate(not label.correct for label in ordered)]
    points = []
    for threshold in THRESHOLDS:
        held = bisect_left(scores, threshold - 1e-9)
        ran = len(labels) - held
        points.append(
            Point(
                threshold=threshold,
                coverage=round(ran / len(labels), 4),
                error_rate=round((wrong_below[-1] - wrong_below[held]) / ran, 4) if ran else None,
                reviews_per_1000=round(1000 * writes_each * held / len(labels), 1),
            )
        )
    return points


def _probability_map(labels: Sequence[Label]) -> list[tuple[float, float]]:
    """Isotonic regression, with one imagined error and success so that no level is 0 or 1."""
    blocks: list[list[float]] = []
    ordered = sorted(labels, key=lambda label: label.confidence)
    for score, same in groupby(ordered, key=lambda label: label.confidence):
        outcomes = [label.correct for label in same]
        outcomes += [True] * (not blocks) + [False] * (score == ordered[-1].confidence)
        blocks.append([len(outcomes), sum(outcomes), score * len(outcomes)])
        while len(blocks) > 1 and blocks[-2][1] * blocks[-1][0] >= blocks[-1][1] * blocks[-2][0]:
            blocks[-2:] = [[a + b for a, b in zip(*blocks[-2:], strict=True)]]
    return [(round(scores / count, 6), round(right / count, 4)) for count, right, scores in blocks]


def calibrate(
    labels: Iterable[Label],
    risk: float,
    certainty: float = 0.9,
    *,
    writes_each: float | None = None,
) -> Calibration:
    """The labels must be of guarded writes, drawn without regard to their confidence."""
    for name, value in (("risk", risk), ("certainty", certainty)):
        if not 0 < value < 1:
            raise InputError(
                f"{name} is {value}: use a share between 0 and 1, such as 0.05 for 5%."
            )
    labels = list(labels)
    setups = Counter(label.setup.model_dump_json(exclude_none=True) for label in labels)
    if len(setups) > 1:
        listed = "; ".join(f"{count} of {setup}" for setup, count in setups.most_common(3))
        raise InputError(f"The labels come from several set-ups ({listed}): calibrate each alone.")
    sizes = Counter(label.conversation for label in labels)
    most_writes, tallies = max(sizes.values(), default=1), list(_tallies(labels))
    threshold = _threshold(tallies, len(labels), risk, 1 - certainty, most_writes)
    if threshold is None:
        raise _shortage(tallies, len(labels), risk, 1 - certainty, most_writes)
    schemas: dict[str, set[str]] = {}
    for tool, schema in (pair for label in labels for pair in label.schemas.items()):
        schemas.setdefault(tool, set()).add(schema)
    return Calibration(
        risk=risk,
        certainty=certainty,
        threshold=threshold,
        setup=labels[0].setup,
        labels=len(labels),
        conversations=len(sizes),
        most_writes=most_writes,
        schemas={tool: sorted(known) for tool, known in schemas.items()},
        probability_map=_probability_map([x for x in labels if not x.pinned] or labels),
        curve=curve(labels, writes_each),
        created=time.time(),
    )


def _wrong(tally: Tally) -> int:
    return sum(wrong * count for (_, wrong), count in tally.items())


def _has_safe_part(tallies: list[tuple[float, Tally]], risk: float) -> bool:
    """Whether the writes above some threshold meet the risk, and not merely by luck."""
    parts = [(_wrong(tally), _let_through(tally)) for _, tally in tallies if tally]
    overall = parts[-1][0] / parts[-1][1] if parts else 1.0
    return overall < risk or any(
        wrong < risk * ran and binomial_cdf(wrong, ran, overall) < _LUCK
        for wrong, ran in parts
        if overall < 1
    )


def _shortage(
    tallies: list[tuple[float, Tally]], size: int, risk: float, doubt: float, most_writes: int
) -> NotEnoughLabelsError:
    promise = f"a risk of {risk * 100:g}% with {1 - doubt:.0%} certainty"
    least = math.ceil(math.log(doubt) / math.log1p(-risk))
    if not size:
        return NotEnoughLabelsError(
            f"There are no labels, and {promise} needs at least {least}.", least
        )
    if size >= least and not _has_safe_part(tallies, risk):
        wrong = _wrong(tallies[-1][1]) / max(_let_through(tallies[-1][1]), 1)
        return NotEnoughLabelsError(
            f"No threshold keeps {promise}, because the scores do not separate right writes from "
            f"wrong ones: of these {size} writes, the surest are wrong too often as well "
            f"({wrong:.0%} overall). More labels will not help. Add rules or a verify check, or "
            "raise the risk.",
            None,
        )
    needed = size
    while (needed := math.ceil(needed * 1.2)) < min(_MOST_NEEDED, 100 * size / risk):
        scaled = [
            (threshold, Counter({pair: round(n * needed / size) for pair, n in tally.items()}))
            for threshold, tally in tallies[::4]
        ]
        if _threshold([*scaled, (THRESHOLDS[0], scaled[-1][1])], needed, risk, doubt, most_writes):
            return NotEnoughLabelsError(
                f"{size} labels are too few for {promise}: label about {needed - size} more.",
                needed - size,
            )
    if size < least:
        return NotEnoughLabelsError(
            f"{size} labels are too few for {promise}: label at least {least - size} more.",
            least - size,
        )
    return NotEnoughLabelsError(
        f"No threshold keeps {promise}, since even the surest of these {size} writes are wrong too "
        "often: raise the risk, or add a verify check.",
        None,
    )
