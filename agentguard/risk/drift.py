"""Watching live decisions for signs that the calibration no longer describes them."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Iterable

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

    def objection(self, decision: Decision) -> str | None:
        """Say why the calibration's promise does not cover a decision, or return None."""
        if mismatch := self.calibration.mismatch(Setup.of(decision)):
            return f"{mismatch}, so its promise does not cover this step."
        return self.lapse and f"{self.lapse} Every write waits until you calibrate again."

    def see_audits(self, audits: Iterable[Label]) -> None:
        """Take in all audits since the calibration was made. It lapses if they contradict it."""
        self.lapse = self.calibration.contradiction(audits)
        self._warn("audits", self.lapse)

    def see(self, decision: Decision) -> None:
        """Take in a guarded decision, and warn if its tools or its confidence are unusual."""
        known = self.calibration.schemas
        for tool, schema in decision.schemas.items() if known else ():
            if schema not in known.get(tool, ()):
                change = "has another schema than in" if tool in known else "was never called in"
                self._warn(f"tool {tool}", f"The tool {tool} {change} the calibration set.")
        standing = self.calibration.standing(Label.of(decision, correct=True))
        with self._lock:
            self._recent.append(standing)
            self._count += 1
            recent = list(self._recent) if self._count % _CHECK_EVERY == 0 else None
        if recent:
            self._warn("drift", self.calibration.drift(recent))

    def _warn(self, kind: str, message: str | None) -> None:
        if message and kind not in self.warnings:
            self.warnings[kind] = message
            logger.warning("%s The risk may no longer hold: calibrate again.", message)
