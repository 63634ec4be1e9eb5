"""Watching live decisions for signs that the calibration no longer describes them."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Collection, Iterable, Iterator

from agentguard.risk.calibration import Calibration, Label, Setup
from agentguard.risk.decision import Decision

logger = logging.getLogger("agentguard")

_WINDOW = 200
_CHECK_EVERY = 25


class DriftMonitor:
    """Checks a guard's decisions and audits against its calibration. See `guard.watch`.

    Attributes:
        calibration: The calibration in force.
        warnings: Each sign of drift so far, by its kind. Each is also logged once.
        lapse: Why the calibration no longer holds, or None. While it is set, every write waits.
    """

    def __init__(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self.warnings: dict[str, str] = {}
        self.lapse: str | None = None
        self._recent: deque[float] = deque(maxlen=_WINDOW)
        self._count = 0
        self._lock = threading.Lock()

    def objection(self, decision: Decision, exempt: Collection[str] = ()) -> str | None:
        """Say why the calibration's promise does not cover a decision, or return None.

        The `exempt` tools have the user's own thresholds, so they need no labels.
        """
        if mismatch := self.calibration.mismatch(Setup.of(decision)):
            return f"{mismatch}, so its promise does not cover this step."
        for tool, change in self._unlabelled_tools(decision):
            if tool not in exempt:
                return f"{change} Its calls wait until you calibrate again or add it to per_tool."
        return self.lapse and f"{self.lapse} Every write waits until you calibrate again."

    def see_audits(self, audits: Iterable[Label]) -> None:
        """Take in all audits since the calibration was made. It lapses if they contradict it."""
        self.lapse = self.calibration.contradiction(audits)
        self._warn("audits", self.lapse)

    def see(self, decision: Decision) -> None:
        """Take in a guarded decision, and warn if its tools or its confidence are unusual."""
        for tool, change in self._unlabelled_tools(decision):
            self._warn(f"tool {tool}", change)
        standing = self.calibration.standing(Label.of(decision, correct=True))
        with self._lock:
            self._recent.append(standing)
            self._count += 1
            recent = list(self._recent) if self._count % _CHECK_EVERY == 0 else None
        if recent:
            self._warn("drift", self.calibration.drift(recent))

    def _unlabelled_tools(self, decision: Decision) -> Iterator[tuple[str, str]]:
        """Yield each of the decision's tools that the labels say nothing about, with a sentence."""
        known = self.calibration.schemas
        for tool, schema in decision.schemas.items() if known else ():
            if schema not in known.get(tool, ()):
                change = "has another schema than in" if tool in known else "was never called in"
                yield tool, f"The tool {tool} {change} the calibration set."

    def _warn(self, kind: str, message: str | None) -> None:
        if message and kind not in self.warnings:
            self.warnings[kind] = message
            logger.warning("%s The risk may no longer hold: calibrate again.", message)
