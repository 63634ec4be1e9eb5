"""The threshold for a chosen risk, what it was made for, and signs that it is stale."""

from __future__ import annotations

import math
import os
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import AliasChoices, Field, ValidationError

from agentguard.errors import InputError
from agentguard.messages import Record
from agentguard.risk.decision import Decision
from agentguard.selection.sampler import Basis

THRESHOLDS = [step / 100 for step in range(1, 100)]
_FALSE_ALARM = 1e-4
_FALSE_LAPSE = 0.01
_EXCESSES = (0.02, 0.06, 0.2, 0.6)


class Setup(Record):
    """The guard that a label or a calibration describes.

    A field is None, or a key of `settings` is missing, if the labels did not state it.
    """

    model: str | None = None
    basis: Basis | Literal["given"] | None = None
    policy: str | None = None
    settings: dict[str, int | float | str | None] | None = Field(
        None,
        validation_alias=AliasChoices("settings", "sampling"),  # Its name in version 1.
    )

    @classmethod
    def of(cls, decision: Decision) -> Setup:
        """Return the set-up that a decision was made under."""
        return cls(**{name: getattr(decision, name) for name in cls.model_fields})


class Label(Record):
    """Whether one guarded action was right, with the confidence that the guard gave it."""

    confidence: float
    """For a pinned step, which no threshold changes, this is 0 if it was held and 1 if it ran."""
    pinned: bool = False
    correct: bool
    conversation: str
    setup: Setup
    schemas: dict[str, str] = {}
    time: float | None = None

    @classmethod
    def of(
        cls,
        decision: Decision,
        correct: bool,
        conversation: str | None = None,
        time: float | None = None,
    ) -> Label:
        """Return the label for a decision whose action was right or wrong."""
        return cls(
            confidence=standing(decision),
            pinned=decision.pinned,
            correct=correct,
            conversation=conversation or decision.conversation_id or decision.id,
            setup=Setup.of(decision),
            schemas=decision.schemas,
            time=time,
        )


def standing(decision: Decision) -> float:
    """Return the highest common threshold at which the decision's action would run unasked."""
    return float(not decision.escalate if decision.pinned else decision.confidence or 0)


class Point(Record):
    """What one threshold would do on the labelled steps."""

    threshold: float
    coverage: float
    """The share of guarded writes that would run unasked."""
    error_rate: float | None
    """Among those, as observed."""
    reviews_per_1000: float
    """For each 1,000 conversations."""


class Calibration(Record):
    """A threshold under which at most `risk` of the writes that run unasked are wrong.

    `calibrate` makes one from labels, and `Guard(calibration=...)` puts it to use.
    """

    version: Literal[1, 2] = 2
    risk: float
    certainty: float
    """The chance, over the draw of the labels, that the risk is truly kept."""
    threshold: float
    setup: Setup
    labels: int
    conversations: int
    most_writes: int
    """In one conversation. The bound assumes that none has more."""
    schemas: dict[str, list[str]]
    probability_map: list[tuple[float, float]]
    curve: list[Point]
    created: float

    @classmethod
    def load(cls, source: Calibration | str | os.PathLike[str]) -> Calibration:
        if isinstance(source, Calibration):
            return source
        try:
            return cls.model_validate_json(Path(source).expanduser().read_text("utf-8-sig"))
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(
                f"{source} is not a calibration, or is from a newer agentguard "
                f"({'.'.join(map(str, fault['loc']))} {fault['msg']}): run agentguard calibrate."
            ) from error
        except (OSError, UnicodeError) as error:
            raise InputError(f"Cannot read the calibration {source} ({error}).") from error

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.model_dump_json() + "\n")

    @property
    def chosen(self) -> Point:
        return next(point for point in self.curve if point.threshold == self.threshold)

    def p_correct(self, confidence: float | None) -> float:
        scores, chances = zip(*self.probability_map, strict=True)
        score = min(max(confidence or 0, scores[0]), scores[-1])
        at = min(bisect_right(scores, score), len(scores) - 1)
        if scores[at] == scores[at - 1] or not at:
            return float(chances[at])
        share = (score - scores[at - 1]) / (scores[at] - scores[at - 1])
        return float(chances[at - 1] + share * (chances[at] - chances[at - 1]))

    def mismatch(self, live: Setup) -> str | None:
        """Say how a live set-up differs from the calibrated one, or return None if it does not."""
        ours, theirs = (vars(setup) | (setup.settings or {}) for setup in (self.setup, live))
        for name in sorted(ours.keys() & theirs.keys() - {"settings"}):
            is_stated = name not in Setup.model_fields or None not in (ours[name], theirs[name])
            if is_stated and ours[name] != theirs[name]:
                made, live_value = (
                    side[name] if side[name] not in (None, "") else "(none)"
                    for side in (ours, theirs)
                )
                return f"The calibration was made for the {name} {made}, not {live_value}"
        return None

    def drift(self, confidences: Sequence[float]) -> str | None:
        """A two-sample Kolmogorov-Smirnov test on the share that each threshold lets through."""
        ordered, size = sorted(confidences), len(confidences)
        shares = {
            p.threshold: 1 - bisect_right(ordered, p.threshold - 1e-9) / size for p in self.curve
        }
        gap = max(abs(shares[point.threshold] - point.coverage) for point in self.curve)
        if gap <= math.sqrt(math.log(2 / _FALSE_ALARM) / 2 * (1 / size + 1 / self.conversations)):
            return None
        return (
            f"Live confidences have drifted from the calibration set: {shares[self.threshold]:.0%} "
            f"of the last {size} writes cleared the threshold, against {self.chosen.coverage:.0%}."
        )

    def contradiction(self, audits: Iterable[Label]) -> str | None:
        """Say how later audits, in the order labelled, contradict the promise, or return None.

        The test is a likelihood ratio against several higher error rates. It may be repeated after
        every audit, and raises a false alarm with a chance of at most 1% in all. Once some audits
        have contradicted the promise, later ones that are right do not restore it.
        """
        rates = [self.risk + share * (1 - self.risk) for share in _EXCESSES]
        evidence, ran, wrong = [0.0] * len(rates), 0, 0
        for audit in audits:
            if audit.confidence < self.threshold - 1e-9 or self.mismatch(audit.setup):
                continue
            ran, wrong = ran + 1, wrong + (not audit.correct)
            for index, rate in enumerate(rates):
                ratio = (1 - rate) / (1 - self.risk) if audit.correct else rate / self.risk
                evidence[index] += math.log(ratio)
            if fmean(map(math.exp, evidence)) >= 1 / _FALSE_LAPSE:
                return (
                    f"Audits contradict the calibration: {wrong} of {ran} writes that cleared its "
                    f"threshold were wrong, against a promised {self.risk * 100:g}%."
                )
        return None

    def __str__(self) -> str:
        shown = [p for p in self.curve if round(p.threshold * 100) % 10 == 0 or p is self.chosen]
        rows = [
            f"{p.threshold:9.2f}  {p.coverage:12.0%}  "
            + ("    -" if p.error_rate is None else f"{p.error_rate:5.1%}").rjust(7)
            + f"  {p.reviews_per_1000:19,.0f}{'  <- chosen' if p is self.chosen else ''}"
            for p in shown
        ]
        return "\n".join(
            [
                f"At a threshold of {self.threshold:g}, at most {self.risk * 100:g}% of the writes "
                f"that run unasked are wrong, with {self.certainty:.0%} certainty.",
                f"From {self.labels:,} labels in {self.conversations:,} conversations.",
                "",
                "threshold  runs unasked    wrong  reviews/1,000 convs",
                *rows,
                "",
                "It assumes that live conversations are like the labelled ones, that they are "
                f"independent of each other, and that none has more than {self.most_writes} "
                "labelled writes.",
            ]
        )


def binomial_cdf(successes: int, trials: int, chance: float) -> float:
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
