"""Keeping a process informed of an agent's latest settings, from a background thread."""

from __future__ import annotations

import logging
import os
import threading
import time
import weakref
from typing import NamedTuple

from agentguard.components import Components
from agentguard.errors import InputError
from agentguard.live.overrides import Overrides, describe_deployment
from agentguard.messages import Json
from agentguard.store import Store, settings

logger = logging.getLogger("agentguard")

POLL_SECONDS = 1.0
_FIRST_READ_SECONDS = 5


class InForce(NamedTuple):
    """The latest usable version, and why each later version cannot be used."""

    number: int
    overrides: Overrides
    skipped: dict[int, str]


def in_force(store: Store, agent: str | None) -> InForce:
    """Read an agent's latest version that this program can use. Version 0 overrides nothing."""
    skipped: dict[int, str] = {}
    for version in settings.history(store.database, agent):
        try:
            body = settings.body_of(store.database, agent, version.number)
            return InForce(version.number, Overrides.from_body(body), skipped)
        except InputError as error:
            skipped[version.number] = str(error)
    return InForce(0, Overrides({}), skipped)


class Feed:
    """Polls one agent's history for as long as any guard in the process follows that history.

    Attributes:
        deployed: The deployed components of the guard that last took a step. The feed describes
            their settings in the store, so that a change can be tested against it.
    """

    def __init__(self, store: Store, agent: str | None) -> None:
        self._store, self._agent = store, agent
        self.deployed: Components | None = None
        self._latest: InForce | None = None
        self._newest: list[settings.Version] = []
        self._reported: Json | None = None
        self._is_down = False
        self._first_reads: dict[int, tuple[threading.Event, float]] = {}

    @staticmethod
    def of(store: Store, agent: str | None) -> Feed:
        """Return the process's one feed for this agent and store."""
        return _feeds.setdefault((store.location, agent), Feed(store, agent))

    def latest(self) -> InForce | None:
        """Return the version in force, or None if the store has never answered.

        Only the first call in a process waits for the store.
        """
        # A forked process has none of its parent's threads, so it starts a thread of its own.
        if (first_read := self._first_reads.get(os.getpid())) is None:
            ours = threading.Event(), time.monotonic() + _FIRST_READ_SECONDS
            if (first_read := self._first_reads.setdefault(os.getpid(), ours)) is ours:
                arguments = weakref.ref(self), ours[0]
                name = "agentguard-settings"
                threading.Thread(target=_poll, args=arguments, name=name, daemon=True).start()
        done, deadline = first_read
        done.wait(max(deadline - time.monotonic(), 0))
        return self._latest

    def refresh(self) -> None:
        """Look at the store once. After any failure the version in force stays as it is."""
        try:
            self._read()
            self._report()
        except Exception as error:
            if not self._is_down:
                result = "stay as they are" if self._latest else "are unknown, and no call runs"
                logger.warning("%s So the live settings %s until it answers.", error, result)
            self._is_down = True
        else:
            self._is_down = False

    def _read(self) -> None:
        newest = settings.history(self._store.database, self._agent, limit=1)
        # A history never shrinks, so an empty one means that the store has lost its data.
        if self._latest and (newest == self._newest or not newest):
            return
        self._latest, self._newest = in_force(self._store, self._agent), newest
        for number, why in self._latest.skipped.items():
            logger.error("Version %d of the settings is not used. %s", number, why)
        logger.info("Version %d of the settings is in force.", self._latest.number)

    def _report(self) -> None:
        if (deployed := self.deployed) is None:
            return
        calibration = deployed.watch.calibration if deployed.watch else None
        if (description := describe_deployment(deployed.config, calibration)) != self._reported:
            self._store.put_document(settings.DEPLOYMENT + (self._agent or ""), description)
            self._reported = description


def _poll(reference: weakref.ref[Feed], first_read: threading.Event) -> None:
    while feed := reference():
        feed.refresh()
        first_read.set()
        del feed  # The thread ends once no guard holds the feed.
        time.sleep(POLL_SECONDS)


_feeds: weakref.WeakValueDictionary[tuple[str, str | None], Feed] = weakref.WeakValueDictionary()
