"""Observe mode: working out what the guard would have done, off the agent's path."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context

from agentguard._internal.forks import renew_after_fork
from agentguard.messages import text_of
from agentguard.models import Prompt
from agentguard.models.protocol import stable_hash
from agentguard.recording import shutdown
from agentguard.risk import Decision

logger = logging.getLogger("agentguard")

MAX_WAITING = 256
MAX_KEPT = 1000

taken_at: ContextVar[float | None] = ContextVar("taken_at", default=None)
"""While a step is observed, when the agent took it, on the monotonic clock."""


class Observer:
    """Runs observed steps in background threads. A guard keeps its own in `guard.observer`."""

    def __init__(self, share: float) -> None:
        self.decisions: deque[Decision] = deque(maxlen=MAX_KEPT)
        """The latest decisions. `on_decision` sees all of them."""
        self.lost = 0
        """Steps that went unobserved because the queue was full or the model failed."""
        self.share = share
        self._start()
        renew_after_fork(self, Observer._start)
        shutdown.observers.add(self)

    def _start(self) -> None:
        self._workers = ThreadPoolExecutor(4, "agentguard-observer")
        self._waiting: set[Future[None]] = set()
        # Reentrant, because the SIGTERM handler can run in a thread that holds this lock.
        self._lock = threading.RLock()

    def covers(self, prompt: Prompt) -> bool:
        """Return whether to observe a step. All steps of a conversation get the same answer."""
        if self.share == 1:
            return True
        openers = (text_of(message) for message in prompt.messages if message["role"] == "user")
        name = prompt.conversation_id or next(openers, "")
        return stable_hash(name) / 2**64 < self.share

    def submit(self, step: Callable[[], Decision]) -> None:
        """Run a step in the background, or count it as lost if too many are waiting."""
        context = copy_context()
        context.run(taken_at.set, time.monotonic())
        with self._lock:
            self._waiting = {future for future in self._waiting if not future.done()}
            if len(self._waiting) < MAX_WAITING:
                self._waiting.add(self._workers.submit(context.run, self._record, step))
                return
        self.lose("the queue is full, so lower observe_share")

    def wait(self, timeout: float | None = None) -> list[Decision]:
        """Let the steps that are under way finish, and return the latest decisions."""
        self.flush(timeout)
        return list(self.decisions)

    def flush(self, timeout: float | None) -> bool:
        """Wait for the steps that are under way, and return whether they finished in time."""
        with self._lock:
            waiting = list(self._waiting)
        return not wait(waiting, timeout).not_done

    def finish(self, timeout: float) -> None:
        """Wait for the steps that are under way, because the process is about to end."""
        if not self.flush(timeout):
            logger.warning("The process is ending, and some steps have not been observed.")

    def _record(self, step: Callable[[], Decision]) -> None:
        try:
            self.decisions.append(step())
        except Exception as error:
            self.lose(repr(error))

    def lose(self, cause: str) -> None:
        """Count and log a step that could not be observed."""
        with self._lock:
            self.lost += 1
        logger.warning("A step went unobserved (%d so far): %s", self.lost, cause)
