"""The worker that wakes paused runs once their verdict has come or their deadline has passed.

Each paused item has a `wake_at` time: its deadline at first, and the present once it is decided.
A worker takes a due item by moving that time a little into the future, and keeps moving it while
the run goes on. So if the worker dies, the item falls due again and another replica takes it.
"""

from __future__ import annotations

import asyncio
import inspect
import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from agentguard._internal.flow import Call, Flow, arun, run
from agentguard.errors import InputError, StoreError
from agentguard.messages import Json
from agentguard.reviews.client import ReviewClient
from agentguard.store.reviews import review_table

logger = logging.getLogger("agentguard")

LEASE_SECONDS = 15
"""A run whose worker has been silent for this long is taken over by another worker."""
MAX_AT_ONCE = 16
MAX_TRIES = 20

_POLL_SECONDS = 0.2
_LONGEST_BACKOFF = 300

OnAnswer = Callable[[str, Any], Any]
"""Gets the conversation's id and what the resumed run returned. It may be async."""


@dataclass(frozen=True)
class Wakeup:
    """A paused run that is due.

    Attributes:
        id: The id of its review.
        state: What the integration stored with the review, so that it can find the run again.
        age: For how many seconds the run has been paused.
        delivered: True if an earlier try took the verdict, and then failed or died.
    """

    id: str
    state: Json
    age: float
    delivered: bool


class NotYetError(Exception):
    """The run cannot be woken at this moment. The worker tries again shortly."""


class Worker:
    """The part of a review worker that every framework shares. An integration adds `wake`.

    Use it as a context manager, sync or async, or call `start` and `stop`. If it is started inside
    an event loop, the runs and `on_answer` are awaited on that loop.

    Args:
        client: The queue.
        source: The kind of pause that this worker wakes, such as "langgraph".
        agent: The name of the agent whose runs it wakes, as in the guard's `agent` setting.
        on_answer: Gets each resumed run's result. After a crash it can get the same result twice.
    """

    def __init__(
        self, client: ReviewClient, source: str, agent: str | None, on_answer: OnAnswer | None
    ) -> None:
        self.client, self._source, self._agent, self._on_answer = client, source, agent, on_answer
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def wake(self, wakeup: Wakeup) -> Flow[tuple[str, Any] | None]:
        """Resume a paused run, and return its conversation's id and its result.

        Return None if the run has moved on without the worker.
        """
        raise NotImplementedError

    def start(self) -> Self:
        """Start waking runs in the background, and return the worker."""
        loop = None
        with suppress(RuntimeError):
            loop = asyncio.get_running_loop()
        if self._thread:
            raise InputError("This worker has already been started.")
        if loop is None and inspect.iscoroutinefunction(self._on_answer):
            raise InputError("An async on_answer needs a worker that starts inside an event loop.")
        self._stopping.clear()
        self._thread = threading.Thread(
            target=self._work, args=(loop,), name="agentguard-worker", daemon=True
        )
        self._thread.start()
        return self

    def stop(self) -> None:
        """Take no more runs, and wait for those that are under way. In a loop, use `astop`."""
        self._stopping.set()
        if thread := self._thread:
            thread.join()
        self._thread = None

    async def astop(self) -> None:
        """The async form of `stop`."""
        await asyncio.to_thread(self.stop)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *error: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        return self.start()

    async def __aexit__(self, *error: object) -> None:
        await self.astop()

    def _work(self, loop: asyncio.AbstractEventLoop | None) -> None:
        token, renewed, is_down = os.urandom(8).hex(), time.monotonic(), False
        running: dict[str, Future[tuple[float | None, Json | None]]] = {}
        with ThreadPoolExecutor(MAX_AT_ONCE, "agentguard-worker") as pool:
            while running or not self._stopping.is_set():
                try:
                    self._finish(running, token)
                    if time.monotonic() > renewed + LEASE_SECONDS / 3:
                        self._update(list(running), token, {"wake_at": _lease_end()})
                        renewed = time.monotonic()
                    room = 0 if self._stopping.is_set() else MAX_AT_ONCE - len(running)
                    for wakeup in self._take(room, token, running):
                        running[wakeup.id] = pool.submit(self._try, wakeup, loop)
                    is_down = False
                except StoreError as error:
                    if not is_down:
                        logger.warning("%s So paused runs wait until it is back.", error)
                    is_down = True
                    if self._stopping.is_set():
                        return
                time.sleep(_POLL_SECONDS)

    def _take(self, room: int, token: str, running: dict[str, Any]) -> list[Wakeup]:
        now, taken = time.time(), []
        with review_table(self.client.store.database) as table:
            for row in table.due(now, self._source, self._agent, room) if room else ():
                changes = {"wake_at": _lease_end(), "holder": token}
                if table.update([row.id], changes, wake_at=row.wake_at) and row.id not in running:
                    # An item from before the `resume` column existed has only its conversation's
                    # id.
                    state = row.resume or {"conversation": row.conversation}
                    taken.append(
                        Wakeup(row.id, state, now - row.created, row.status == "delivered")
                    )
        return taken

    def _finish(self, running: dict[str, Future[Any]], token: str) -> None:
        for id in [id for id, future in running.items() if future.done()]:
            wake_at, state = running[id].result()
            self._update([id], token, {"wake_at": wake_at, "resume": state})
            del running[id]

    def _update(self, ids: list[str], token: str, changes: Json) -> None:
        with review_table(self.client.store.database) as table:
            table.update(ids, changes, holder=token)

    def _try(
        self, wakeup: Wakeup, loop: asyncio.AbstractEventLoop | None
    ) -> tuple[float | None, Json | None]:
        """Resume one run. Return (retry time, state), or (None, None) if done or given up."""
        flow = self._wake_and_answer(wakeup)
        try:
            asyncio.run_coroutine_threadsafe(arun(flow), loop).result() if loop else run(flow)
        except NotYetError:
            return time.time() + _POLL_SECONDS, wakeup.state
        except BaseException as error:  # A cancelled task counts too, as when its loop closes.
            tries = wakeup.state.get("tries", 0) + 1
            if tries < MAX_TRIES:
                logger.warning("Review %s will be woken again after %r", wakeup.id, error)
                return time.time() + min(2**tries, _LONGEST_BACKOFF), wakeup.state | {
                    "tries": tries
                }
            logger.exception("Review %s could not be woken in %d tries", wakeup.id, tries)
        return None, None

    def _wake_and_answer(self, wakeup: Wakeup) -> Flow[None]:
        answer, callback = (yield from self.wake(wakeup)), self._on_answer
        if answer and callback:
            pending = yield Call(lambda: callback(*answer))
            if inspect.isawaitable(pending):
                yield Call(lambda: pending, lambda: pending)


def _lease_end() -> float:
    return time.time() + LEASE_SECONDS
