"""The threshold for a chosen risk, what it was made for, and signs that it is stale."""

from __future__ import annotations

import logging
import math
import os
import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from agentguard.errors import InputError
from agentguard.messages import Json, Record
from agentguard.risk.decision import Basis, Decision

logger = logging.getLogger("agentguard")


THRESHOLDS = [step / 100 for step in range(1, 100)]
_WINDOW = 200
_CHECK_EVERY = 25
_FALSE_ALARM = 1e-4


class Setup(Record):
    """What a confidence depends on. None stands for a setting that the labels did not state."""

    model: str | None = None
    basis: Basis | None = None
    policy: str | None = None
    sampling: dict[str, int | float | str | None] | None = None

    @classmethod
    def of(cls, decision: Decision) -> Setup:
        return cls(**{name: getattr(decision, name) for name in cls.model_fields})


class Label(Record):
    confidence: float
    """Where a rule pinned the step, 0 if it was held and 1 if not: no threshold changes those."""
    pinned: bool = False
    correct: bool
    conversation: str
    setup: Setup
    schemas: dict[str, str] = {}
    time: float | None = None

    @classmethod
    def of(
        cls,
        decision: Decision | Json,
        correct: bool,
        conversation: str | None = None,
        time: float | None = None,
    ) -> Label:
        known = decision if isinstance(decision, dict) else vars(decision)
        return cls(
            confidence=_standing(known),
            pinned=known["pinned"],
            correct=correct,
            conversation=conversation or known["conversation_id"] or known["id"],
            setup=Setup.model_validate(known),
            schemas=known["schemas"],
            time=time,
        )


def _standing(decision: Json) -> float:
    return float(not decision["escalate"] if decision["pinned"] else decision["confidence"] or 0)


class Point(Record):
    threshold: float
    coverage: float
    """The share of guarded writes that would run unasked."""
    error_rate: float | None
    """Among those, as observed."""
    reviews_per_1000: float
    """For each 1,000 conversations."""


class Calibration(Record):
    version: Literal[1] = 1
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
        ours, theirs = (vars(setup) | (setup.sampling or {}) for setup in (self.setup, live))
        for name in sorted(ours.keys() & theirs.keys() - {"sampling"}):
            is_stated = name not in Setup.model_fields or None not in (ours[name], theirs[name])
            if is_stated and ours[name] != theirs[name]:
                return f"The calibration was made for the {name} {ours[name]}, not {theirs[name]}"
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

    def contradiction(self, audits: Sequence[Label]) -> str | None:
        passed = [
            a for a in audits if a.confidence >= self.threshold and not self.mismatch(a.setup)
        ]
        wrong = sum(not audit.correct for audit in passed)
        if not wrong or 1 - binomial_cdf(wrong - 1, len(passed), self.risk) > 0.01:
            return None
        return (
            f"Audits contradict the calibration: {wrong} of {len(passed)} writes that ran unasked "
            f"were wrong, against a promised {self.risk:.0%}."
        )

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


class Watch:
    """Follows live decisions, and logs each sign of a stale calibration once."""

    def __init__(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self.warnings: dict[str, str] = {}
        self._recent: deque[float] = deque(maxlen=_WINDOW)
        self._count = 0
        self.next_audit = 0.0
        self._lock = threading.Lock()

    def see(self, decision: Decision) -> None:
        known = self.calibration.schemas
        for tool, schema in decision.schemas.items() if known else ():
            if schema not in known.get(tool, ()):
                change = "has another schema than in" if tool in known else "was never called in"
                self.warn(f"tool {tool}", f"The tool {tool} {change} the calibration set.")
        with self._lock:
            self._recent.append(_standing(vars(decision)))
            self._count += 1
            recent = list(self._recent) if self._count % _CHECK_EVERY == 0 else None
        if recent:
            self.warn("drift", self.calibration.drift(recent))

    def warn(self, kind: str, message: str | None) -> None:
        if message and kind not in self.warnings:
            self.warnings[kind] = message
            logger.warning("%s The risk may no longer hold: calibrate again.", message)
