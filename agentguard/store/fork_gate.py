"""Keeping SQLite connections from crossing a fork.

SQLite remembers in memory which file locks a process holds. A child inherits that memory but not
the locks, so it would wait for a writer that it does not have, or write without a lock. A fork
therefore waits for the open transactions, and closes every connection first.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from sqlalchemy import Engine

from agentguard._internal.forks import at_fork

_PATIENCE_SECONDS = 5


class _ForkGate:
    """Tracks the threads that are using SQLite, and makes new ones wait during a fork."""

    def __init__(self) -> None:
        self._engines: WeakSet[Engine] = WeakSet()
        self.reset()

    def reset(self) -> None:
        """Start with no transaction open, as a child does."""
        self._changed = threading.Condition()
        self._threads: list[int] = []
        self._is_forking = False

    @contextmanager
    def using(self, engine: Engine) -> Iterator[None]:
        """Hold off forks while this thread uses the engine's connections."""
        thread = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: not self._is_forking or thread in self._threads)
            self._engines.add(engine)
            (threads := self._threads).append(thread)
        try:
            yield
        finally:
            with self._changed:
                threads.remove(thread)
                self._changed.notify_all()

    def close(self) -> None:
        """Wait for the other threads' transactions, and close the pooled connections."""
        own = {threading.get_ident()}
        with self._changed:
            self._is_forking = True
            self._changed.wait_for(lambda: own.issuperset(self._threads), _PATIENCE_SECONDS)
            for engine in self._engines:
                engine.dispose()

    def open(self) -> None:
        """Let transactions begin again."""
        with self._changed:
            self._is_forking = False
            self._changed.notify_all()


fork_gate = _ForkGate()
at_fork(before=fork_gate.close, after_in_parent=fork_gate.open, after_in_child=fork_gate.reset)
