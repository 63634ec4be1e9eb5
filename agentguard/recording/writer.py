"""Writing recorded steps to the store in batches, from a thread of its own."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections import deque
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import cast
from weakref import WeakValueDictionary

from agentguard._internal.forks import renew_after_fork
from agentguard.messages import Json
from agentguard.models import Prompt
from agentguard.recording import shutdown
from agentguard.recording.histories import Histories, Snapshot
from agentguard.recording.observer import taken_at
from agentguard.reviews.steps import update_reviews
from agentguard.risk import Decision
from agentguard.store import Store
from agentguard.store.database import is_outage
from agentguard.store.decisions import add_steps
from agentguard.traces import Masker, Step
from agentguard.traces.dialects import read_messages

logger = logging.getLogger("agentguard")

MAX_QUEUED_BYTES = 256 * 2**20
_BATCH = 500
_GATHERING_SECONDS = 0.1
_LONGEST_PAUSE = 5
_PATIENCE_AT_EXIT = 2
_PATIENCE_AFTER_SIGTERM = 1
_SECONDS_BETWEEN_WARNINGS = 30

_writers: WeakValueDictionary[Store, Writer] = WeakValueDictionary()


def writer_for(location: Store | str | os.PathLike[str]) -> Writer:
    """Return the store's writer. Guards with one store share its queue and connections."""
    store = Store.of(location)
    return _writers.setdefault(store, Writer(store))


@dataclass(slots=True)
class _Entry:
    decision: str
    """The decision as JSON, because the application may change the original after it is queued."""
    prompt: Snapshot
    has_id: bool
    masker: Masker
    version: str | None
    began: float
    ended: float
    """`began` and `ended` are on the monotonic clock."""
    is_delegated: bool = False

    @property
    def size(self) -> int:
        return len(self.decision) + self.prompt.added

    def masked(self) -> tuple[Step, Decision]:
        decision = self.masker.decision(Decision.model_validate_json(self.decision))
        prompt, offset = self.prompt, self.prompt.clock_offset
        step = Step(
            decision.id,
            "subagent" if self.is_delegated else "model",
            "" if self.has_id else decision.conversation_id or decision.id,
            self.began + offset,
            self.ended + offset,
            system=self.masker.messages(read_messages(prompt.system.value, "user")),
            inputs=cast(list[Json], prompt.log.masked(prompt.length)),
            outputs=[(decision.observed or decision.action).to_message()],
            session=decision.conversation_id if self.has_id else None,
            tools=self.masker.tools(prompt.tools.value),
            version=self.version,
            provisional=decision.escalate,
        )
        return step, decision


class Writer:
    """Stores recorded steps in batches, and keeps them queued while the store is down."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._reset()
        # A forked child starts with an empty queue, since the parent writes the queued steps.
        renew_after_fork(self, Writer._reset)
        shutdown.writers.add(self)
        shutdown.handle_sigterm()

    def _reset(self) -> None:
        self.lost = 0
        """Steps that were never stored."""
        self._queue: deque[_Entry] = deque()
        self._queued_bytes = 0
        self._histories = Histories()
        self._changed = threading.Condition()
        self._running = self._failing = self._is_ending = False
        self._finished = 0
        """How many steps have left the queue, stored or lost."""
        self._awaited = 0
        """The value of `_finished` that a flush is waiting for."""
        self._next_warning = 0.0

    def put(self, decision: Decision, prompt: Prompt, masker: Masker, version: str | None) -> None:
        """Queue one step. It is masked and stored later, in the writer's own thread."""
        now, conversation = time.monotonic(), decision.conversation_id or decision.id
        began = taken_at.get() or now - decision.usage.seconds
        try:
            frozen = decision.model_dump_json()
            snapshot = self._histories.snapshot(conversation, prompt, masker)
        except Exception as error:
            return self._lose(1, f"{type(error).__name__} while copying it")
        entry = _Entry(frozen, snapshot, bool(prompt.conversation_id), masker, version, began, now)
        entry.is_delegated = prompt.is_delegated
        with self._changed:
            if self._queued_bytes + entry.size > MAX_QUEUED_BYTES:
                # Drop the snapshot too, or the next step would share its messages without their
                # bytes counting towards the queue's limit.
                self._histories.forget(conversation, masker)
                return self._lose(1, "the queue is full")
            self._queue.append(entry)
            self._queued_bytes += entry.size
            is_idle, self._running = not self._running, True
        if is_idle:
            self._start()
        # Try again to install the handler, in case the guard was made outside the main thread.
        shutdown.handle_sigterm()
        if self._is_ending:
            self.finish(_PATIENCE_AFTER_SIGTERM)
        return None

    def _start(self) -> None:
        try:
            # Not a daemon, so that the process (even a multiprocessing child) waits for the thread
            # at exit. The thread ends once the queue is empty.
            threading.Thread(target=self._drain, name="agentguard-writer", daemon=False).start()
        except RuntimeError:  # The interpreter is shutting down.
            self._drain()

    def flush(self, timeout: float) -> bool:
        """Wait for the steps queued so far, and return whether every step has been stored."""
        return self._wait(timeout) and not self.lost

    def finish(self, timeout: float) -> None:
        """Store the queued steps, because the process may be killed at any moment from now on.

        A server answers its open requests after SIGTERM, so `put` then waits for each step too.
        It stops waiting if the store does not keep up.
        """
        self._is_ending = self._wait(timeout)
        if not self._is_ending:
            logger.warning("The process is ending, and %d steps are not stored.", len(self._queue))

    def _wait(self, timeout: float) -> bool:
        with self._changed:
            self._awaited = wanted = self._finished + len(self._queue)
            self._changed.notify_all()
            return self._changed.wait_for(lambda: self._finished >= wanted, timeout)

    def _drain(self) -> None:
        pause, give_up = _GATHERING_SECONDS, None
        while True:
            with self._changed:
                if len(self._queue) < _BATCH or self._failing:
                    self._pause(pause)
                batch = list(islice(self._queue, _BATCH))
            done = self._write(batch)
            self._failing = done < len(batch)
            pause = min(2 * pause, _LONGEST_PAUSE) if self._failing else _GATHERING_SECONDS
            if self._failing and not threading.main_thread().is_alive():
                give_up = give_up or time.monotonic() + _PATIENCE_AT_EXIT
            with self._changed:
                if self._failing and give_up and time.monotonic() > give_up:
                    self._next_warning = 0
                    left, done = len(self._queue) - done, len(self._queue)
                    self._lose(left, "the program ended while the store was failing")
                for _ in range(done):
                    self._queued_bytes -= self._queue.popleft().size
                self._finished += done
                self._changed.notify_all()
                if not self._queue:
                    self._running = False
                    return

    def _pause(self, seconds: float) -> None:
        """Sleep for `seconds`, or until a flush is requested or the main thread has ended."""
        until = time.monotonic() + seconds
        while time.monotonic() < until and (self._failing or self._awaited <= self._finished):
            self._changed.wait(_GATHERING_SECONDS)
            if self._awaited > self._finished or not threading.main_thread().is_alive():
                return

    def _write(self, batch: list[_Entry]) -> int:
        """Return how many entries were stored or lost. The rest wait for the store to come back."""
        try:
            self._store(batch)
        except Exception as error:
            if is_outage(error):
                self._warn(f"{error} {len(self._queue)} steps are waiting, and the agent goes on.")
                return 0
            if len(batch) > 1:
                return sum(takewhile(bool, (self._write([entry]) for entry in batch)))
            self._lose(1, f"{type(error).__name__} while masking or storing it")
        return len(batch)

    def _store(self, batch: list[_Entry]) -> None:
        steps = [entry.masked() for entry in batch]
        began = {step.id: entry.began for (step, _), entry in zip(steps, batch, strict=True)}
        self.store.tidy()
        add_steps(self.store.database, steps, began, update_reviews)

    def _lose(self, count: int, cause: str) -> None:
        self._next_warning *= bool(self.lost)  # Always log the first loss.
        self.lost += count
        self._warn(f"{self.lost} steps have not been stored. The latest because {cause}.")

    def _warn(self, message: str) -> None:
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            logger.warning("%s", message)
