"""Keeping the search index up to date while the server runs, so that a search need not wait."""

from __future__ import annotations

import logging
import threading

from agentguard.errors import StoreError
from agentguard.store import Store, search

logger = logging.getLogger("agentguard")

_EVERY_SECONDS = 10


class Indexer:
    """A thread that indexes the conversations that guards have recorded in a store."""

    def __init__(self, store: Store) -> None:
        self._database, self._stop = store.database, threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Index what is due now, and again every few seconds."""
        self._stop.clear()
        self._thread = threading.Thread(target=self._run, name="agentguard-indexer", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Finish the current batch, and end the thread."""
        self._stop.set()
        if self._thread:
            self._thread.join(5)

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                search.catch_up(self._database, self._stop)
            except StoreError as error:  # The next round, or the next search, tries again.
                logger.warning("The search index was not updated. %s", error)
            self._stop.wait(_EVERY_SECONDS)
