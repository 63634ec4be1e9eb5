"""Checking a guard's calibration against the audits that people have labelled since."""

from __future__ import annotations

import logging
import time

from agentguard.errors import StoreError
from agentguard.reviews.queue import ReviewQueue
from agentguard.risk.drift import DriftMonitor
from agentguard.store import Store
from agentguard.store.reviews import review_table

logger = logging.getLogger("agentguard")

_REREAD_SECONDS = 300
_RETRY_SECONDS = 5


class AuditFeed:
    """Passes labelled audits to a drift monitor, which decides if the calibration still holds."""

    def __init__(self, store: Store, monitor: DriftMonitor) -> None:
        self._store, self._monitor = store, monitor
        self._last_labelled: float | None = None
        self._read_at: float | None = None
        self._retry_at = 0.0

    def refresh(self) -> None:
        """Read the audits again if one has been labelled since. This costs one indexed query.

        While the store is down, the monitor keeps its last result. If the audits have never been
        read, the calibration counts as lapsed, so every write waits for a reviewer.
        """
        now = time.monotonic()
        if now < self._retry_at:
            return
        try:
            with review_table(self._store.database) as table:
                latest = table.last_labelled()
            # Also reread on a timer: a host whose clock is behind can add a label without changing
            # `latest`.
            is_stale = self._read_at is None or now > self._read_at + _REREAD_SECONDS
            if is_stale or latest != self._last_labelled:
                since = self._monitor.calibration.created
                self._monitor.see_audits(ReviewQueue(self._store).all_labels(since))
                self._last_labelled, self._read_at = latest, now
        except StoreError as error:
            logger.warning("%s So the calibration cannot be checked against new audits.", error)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            if self._read_at is None:
                self._monitor.lapse = (
                    "The store cannot be read, so nobody knows whether the calibration still holds."
                )
