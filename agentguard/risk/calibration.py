"""A calibration: the threshold for a chosen risk, and tests of whether it still holds.

Its "promise" is that at most `risk` of the writes that run without review are wrong.
"""

from __future__ import annotations

import math
import os
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import Field, ValidationError

from agentguard._internal.terminal import printable
from agentguard.errors import InputError
from agentguard.messages import Record
from agentguard.risk.curves import Point
from agentguard.risk.label import Label, Setup
from agentguard.risk.lookups import UsualLookups
from agentguard.risk.risk_model import RiskModel

__all__ = ["Calibration", "Label", "Setup"]

_FALSE_ALARM = 1e-4
_FALSE_LAPSE = 0.01
_EXCESSES = (0.02, 0.06, 0.2, 0.6)


class Calibration(Record):
    """A threshold under which at most `risk` of the writes that run unasked are wrong.

    `calibrate` makes one from labels, and `Guard(calibration=...)` puts it to use.

    Attributes:
        risk: The share of the writes that run unasked that may be wrong.
        certainty: The chance, over random sets of labels, that the error rate stays within `risk`.
        threshold: The least score with which a write runs unasked. The score is the risk model's
            if there is one, and otherwise the confidence.
        tool_thresholds: Separate thresholds for the tools that had enough labels to support one.
        risk_model: The fitted model, or None if the score is the confidence.
        risk_model_note: Whether a risk model is used, and why or why not.
        usual_lookups: The look-ups that nearly always came before each tool in the labels.
        setup: The guard that the labels came from. Any other guard refuses this calibration.
        labels: How many labels the promise rests on. Those that fitted a model do not count.
        conversations: How many conversations those labels came from.
        most_writes: The most labelled writes of one conversation that could run unasked. The
            promise assumes that no conversation has more.
        schemas: The digests of each labelled tool's schema.
        probability_map: Pairs of a score and the share of right actions, for `p_correct`.
        curve: What each threshold would do on those labels.
        created: When it was made, in seconds since 1970.
    """

    version: Literal[1, 2] = 2
    risk: float
    certainty: float
    threshold: float
    tool_thresholds: dict[str, float] = {}
    risk_model_note: str = ""
    usual_lookups: UsualLookups = Field(default_factory=UsualLookups)
    setup: Setup
    labels: int
    conversations: int
    most_writes: int
    schemas: dict[str, list[str]]
    probability_map: list[tuple[float, float]]
    curve: list[Point]
    created: float
    risk_model: RiskModel | None = Field(None, repr=False)

    @classmethod
    def load(cls, source: Calibration | str | os.PathLike[str]) -> Calibration:
        """Read a file from `save` or `agentguard calibrate`. A `Calibration` is returned as is."""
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
        """Write the calibration, with its risk model, as one JSON file."""
        Path(path).write_text(self.model_dump_json() + "\n", "utf-8")

    @property
    def chosen(self) -> Point:
        """What the chosen threshold did on the labels."""
        return next(point for point in self.curve if point.threshold == self.threshold)

    def threshold_for(self, tools: Iterable[str]) -> float:
        """Return the score that an action needs if it writes with these tools."""
        own = (self.tool_thresholds.get(tool, self.threshold) for tool in tools)
        return max(own, default=self.threshold)

    def standing(self, label: Label) -> float:
        """Return the highest common threshold at which a labelled action would run unasked."""
        if self.risk_model is None:
            return label.confidence
        return label.under(self.risk_model, self.tool_thresholds).score if label.has_evidence else 0

    def p_correct(self, score: float | None) -> float:
        """Return the share of labelled actions with about this score that were right."""
        scores, chances = zip(*self.probability_map, strict=True)
        score = min(max(score or 0, scores[0]), scores[-1])
        at = min(bisect_right(scores, score), len(scores) - 1)
        if scores[at] == scores[at - 1] or not at:
            return float(chances[at])
        share = (score - scores[at - 1]) / (scores[at] - scores[at - 1])
        return float(chances[at - 1] + share * (chances[at] - chances[at - 1]))

    def mismatch(self, live: Setup) -> str | None:
        """Say how a live set-up differs from the calibrated one, or return None if it does not."""
        ours, theirs = (vars(setup) | (setup.settings or {}) for setup in (self.setup, live))
        for name in sorted(ours.keys() & theirs.keys() - {"settings"}):
            values = ours[name], theirs[name]
            is_stated = name not in Setup.model_fields or None not in values
            if is_stated and ours[name] != theirs[name]:
                made_for, found = ("(none)" if value in (None, "") else value for value in values)
                return f"The calibration was made for the {name} {made_for}, not {found}"
        # Calibrations began to record their precision when 8-bit models became possible.
        if "int8" in self.unstated_precisions(live):
            return "The calibration was not made for the precision int8"
        return None

    def unstated_precisions(self, live: Setup) -> list[object]:
        """Return the precisions of the live local models that this calibration has no record of."""
        recorded, current = self.setup.settings, live.settings or {}
        names = [name for name in ("precision", "scorer_precision") if name in current]
        return [current[name] for name in names if recorded and name not in recorded]

    def drift(self, standings: Sequence[float]) -> str | None:
        """Say how the `standing`s of recent writes differ from the labelled ones, or return None.

        This is a two-sample Kolmogorov-Smirnov test on the share that each threshold lets through.
        """
        ordered, size = sorted(standings), len(standings)
        shares = {
            p.threshold: 1 - bisect_right(ordered, p.threshold - 1e-9) / size for p in self.curve
        }
        gap = max(abs(shares[point.threshold] - point.coverage) for point in self.curve)
        if gap <= math.sqrt(math.log(2 / _FALSE_ALARM) / 2 * (1 / size + 1 / self.conversations)):
            return None
        return (
            f"Live {'scores' if self.risk_model else 'confidences'} have drifted from the "
            f"calibration set: {shares[self.threshold]:.0%} of the last {size} writes cleared the "
            f"threshold, against {self.chosen.coverage:.0%}."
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
            if self.mismatch(audit.setup) or self.standing(audit) < self.threshold - 1e-9:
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
        notes = [self.risk_model_note] if self.risk_model_note else []
        notes += [
            f"{t} has earned its own threshold, {n:g}." for t, n in self.tool_thresholds.items()
        ]
        if self.risk_model and (limit := self.risk_model.max_writes):
            first = "write" if limit == 1 else f"{limit} writes"
            notes.append(
                f"Only the first {first} of a conversation can run unasked. Covering later ones "
                "takes more labels."
            )
        lines = [
            f"At a threshold of {self.threshold:g}, at most {self.risk * 100:g}% of the writes "
            f"that run unasked are wrong, with {self.certainty:.0%} certainty.",
            f"From {self.labels:,} labels in {self.conversations:,} conversations.",
            *notes,
            "",
            "threshold  runs unasked    wrong  reviews/1,000 convs",
            *rows,
            "",
            "It assumes that live conversations are like the labelled ones, that they are "
            f"independent of each other, and that in none can more than {self.most_writes} of the "
            "labelled writes run unasked.",
        ]
        return "\n".join(map(printable, lines))
