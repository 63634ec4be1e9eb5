"""Writing recorded steps to the store in batches, from a thread of its own."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from sqlalchemy import select

from agentguard.messages import Json
from agentguard.models import Message, Prompt
from agentguard.reviews import ReviewQueue, rows
from agentguard.risk import Decision
from agentguard.risk.calibration import Watch
from agentguard.store import Store, schema
from agentguard.store.database import is_outage, rows_in, upsert
from agentguard.store.ingest import IngestBatch
from agentguard.traces import Masker, Step
from agentguard.traces.dialects import read_messages

logger = logging.getLogger("agentguard")

MAX_QUEUED = 20_000
_BATCH = 500
_SECONDS_BETWEEN_AUDITS = 300
_GATHERING_SECONDS = 0.1
_LONGEST_PAUSE = 5
_PATIENCE_AT_EXIT = 2
_SECONDS_BETWEEN_WARNINGS = 30

_writers: WeakValueDictionary[Store, Writer] = WeakValueDictionary()


def writer_for(location: Store | str | os.PathLike[str]) -> Writer:
    """Guards with one store share its queue and connections."""
    store = Store.of(location)
    return _writers.setdefault(store, Writer(store))


@dataclass(slots=True)
class _Entry:
    decision: str
    """As JSON, since its caller may go on to change it."""
    messages: Sequence[Message]
    tools: list[Any]
    session: str | None
    masker: Masker
    version: str | None
    time: float

    def masked(self) -> tuple[Step, Decision]:
        decision = self.masker.decision(Decision.model_validate_json(self.decision))
        step = Step(
            decision.id,
            "model",
            "" if self.session else decision.conversation_id or decision.id,
            self.time - decision.usage.seconds,
            self.time,
            inputs=self.masker.messages(read_messages(list(self.messages), "user")),
            outputs=[(decision.observed or decision.action).to_message()],
            session=self.session and decision.conversation_id,
            tools=self.masker.tools(self.tools),
            version=self.version,
            provisional=decision.escalate,
        )
        return step, decision


class Writer:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.watches: WeakSet[Watch] = WeakSet()
        self._reset()

    def _reset(self) -> None:
        self.lost = 0
        """Steps that were never stored."""
        self._queue: deque[_Entry] = deque()
        self._changed = threading.Condition()
        self._running = self._failing = False
        self._finished = 0
        """How many steps have left the queue, stored or lost."""
        self._awaited = 0
        """What a flush is waiting for that count to reach."""
        self._next_warning = 0.0

    def put(
        self, decision: Decision, prompt: Prompt, masker: Masker, version: str | None, now: float
    ) -> None:
        messages = prompt.messages
        messages = list(map(dict, messages)) if isinstance(messages, list) else messages
        tools, session = prompt.tools.definitions, prompt.conversation_id
        try:
            frozen = decision.model_dump_json()
        except ValueError as error:
            return self._lose(1, f"{type(error).__name__} while copying it")
        entry = _Entry(frozen, messages, tools, session, masker, version, now)
        with self._changed:
            if len(self._queue) >= MAX_QUEUED:
                return self._lose(1, "the queue is full")
            self._queue.append(entry)
            if self._running:
                return None
            self._running = True
        try:
            # Not a daemon: it ends with its queue, and even a multiprocessing child waits for it.
            threading.Thread(target=self._drain, name="agentguard-writer", daemon=False).start()
        except RuntimeError:  # The interpreter is shutting down.
            self._drain()
        return None

    def flush(self, timeout: float) -> bool:
        """Whether every step so far is stored. It does not wait for those that come meanwhile."""
        with self._changed:
            self._awaited = wanted = self._finished + len(self._queue)
            self._changed.notify_all()
            is_done = self._changed.wait_for(lambda: self._finished >= wanted, timeout)
            return is_done and not self.lost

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
                    self._queue.popleft()
                self._finished += done
                self._changed.notify_all()
                if not self._queue:
                    self._running = False
                    return

    def _pause(self, seconds: float) -> None:
        """Cut short by a flush, or by the end of the program, of which no thread is told."""
        until = time.monotonic() + seconds
        while time.monotonic() < until and (self._failing or self._awaited <= self._finished):
            self._changed.wait(_GATHERING_SECONDS)
            if self._awaited > self._finished or not threading.main_thread().is_alive():
                return

    def _write(self, batch: list[_Entry]) -> int:
        """How many of them are done with. The rest wait for the store to come back."""
        try:
            self._store([entry.masked() for entry in batch])
        except Exception as error:
            if is_outage(error):
                self._warn(f"{error} {len(self._queue)} steps are waiting, and the agent goes on.")
                return 0
            if len(batch) > 1:
                return sum(takewhile(bool, (self._write([entry]) for entry in batch)))
            self._lose(1, f"{type(error).__name__} while masking or filing it")
        return len(batch)

    def _store(self, steps: list[tuple[Step, Decision]]) -> None:
        self.store.tidy()
        table = schema.decisions
        with self.store.database.exclusive() as connection:
            # A commit can succeed though its answer is lost, and the batch then comes again.
            ids = [decision.id for _, decision in steps]
            known = {row.id for row in rows_in(connection, select(table.c.id), table.c.id, ids)}
            steps = [(step, decision) for step, decision in steps if decision.id not in known]
            homes = IngestBatch(connection).add([step for step, _ in steps]).homes
            for _, decision in steps:
                decision.conversation_id = homes[decision.id]
            upsert(connection, table, [_row(*pair) for pair in steps], keep=True)
            upsert(connection, schema.hours, _totals(steps), add=True)
            rows.after_steps(connection, steps)
        for watch in [
            watch for watch in self.watches.copy() if watch.next_audit < time.monotonic()
        ]:
            watch.next_audit = time.monotonic() + _SECONDS_BETWEEN_AUDITS
            audits = ReviewQueue(self.store).labels(since=watch.calibration.created)
            watch.warn("audits", watch.calibration.contradiction(audits))

    def _lose(self, count: int, cause: str) -> None:
        self._next_warning *= bool(self.lost)  # The first loss is always told.
        self.lost += count
        self._warn(f"{self.lost} steps have not been stored. The latest because {cause}.")

    def _warn(self, message: str) -> None:
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            logger.warning("%s", message)


def _row(step: Step, decision: Decision) -> Json:
    return {
        "id": decision.id,
        "conversation": decision.conversation_id,
        "time": step.end,
        "guarded": decision.guarded,
        "escalate": decision.escalate,
        "confidence": decision.confidence,
        "body": decision.model_dump(mode="json", exclude_computed_fields=True),
    }


def _totals(steps: list[tuple[Step, Decision]]) -> list[Json]:
    hours: dict[int, Counter[str]] = {}
    for step, decision in steps:
        measured = decision.guarded and decision.confidence is not None
        counts: Json = {
            "decisions": 1,
            "guarded": int(decision.guarded),
            "escalations": int(decision.escalate),
            "measured": int(measured),
            "confidence": decision.confidence if measured else 0.0,
            **decision.usage.model_dump(include={"samples", "tokens", "seconds"}),
        }
        hours.setdefault(int((step.end or 0) // 3600), Counter()).update(counts)
    return [{"hour": hour, **counts} for hour, counts in hours.items()]


def _after_fork() -> None:
    for writer in _writers.values():
        writer._reset()  # What is queued is the parent's to write.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
