"""Waiting for verdicts cheaply: one query serves every request that a process is holding."""

from __future__ import annotations

import asyncio
import os
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress

from agentguard._internal.flow import Call
from agentguard.errors import StoreError
from agentguard.store.database import Database
from agentguard.store.reviews import review_table

POLL_SECONDS = 0.15
_LONGEST_WAIT = 30

_Waiter = tuple[str, str | None, Future[None]]


def next_change(database: Database, id: str, holder: str | None, seconds: float) -> Call:
    """Return a `Call` that waits until the item is no longer pending for this holder. waiting for
    this holder, or time is up.

    The wait also ends after `seconds`, or 30 seconds at most, so check the item afterwards.
    """
    timeout = min(max(seconds, POLL_SECONDS), _LONGEST_WAIT)

    def blocking() -> None:
        future = _watcher(database).add(id, holder)
        wait([future], timeout)
        future.cancel()

    async def awaitable() -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(_watcher(database).add(id, holder)), timeout)

    return Call(blocking, awaitable)


class _Watcher:
    """Polls one store, from a thread that lives only while somebody is waiting."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiters: list[_Waiter] = []
        self._lock = threading.Lock()
        self._is_running = False

    def add(self, id: str, holder: str | None) -> Future[None]:
        future: Future[None] = Future()
        with self._lock:
            self._waiters.append((id, holder, future))
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._poll, name="agentguard-reviews", daemon=True).start()
        return future

    def _poll(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            with self._lock:
                self._waiters = [waiter for waiter in self._waiters if not waiter[2].done()]
                # Copy the waiters first: the query may miss an item that is added after it starts.
                waiters, self._is_running = list(self._waiters), bool(self._waiters)
            if not waiters:
                return
            self._wake(waiters)

    def _wake(self, waiters: list[_Waiter]) -> None:
        try:
            with review_table(self._database) as table:
                holders = table.holders_of_waiting(time.time())
        except StoreError:
            return
        for id, holder, future in waiters:
            has_changed = id not in holders or holder not in (None, holders[id])
            if has_changed and future.set_running_or_notify_cancel():
                future.set_result(None)


_watchers: dict[tuple[int, Database], _Watcher] = {}


def _watcher(database: Database) -> _Watcher:
    # A forked process has none of its parent's threads, so it needs a watcher of its own.
    return _watchers.setdefault((os.getpid(), database), _Watcher(database))
