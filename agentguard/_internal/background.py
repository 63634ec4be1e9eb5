"""A flow that runs beside the flow that made it, for sync and async callers alike."""

from __future__ import annotations

import contextvars
import threading
from concurrent.futures import Future, wait
from typing import Any, Generic, Self, TypeVar

from agentguard._internal.flow import Call, Flow, arun, run, seconds_left, too_late

T = TypeVar("T")


class Background(Generic[T]):
    """A flow that can be started at any moment, and whose result is collected later.

    The flow runs in a thread for a blocking caller, and as a task for an async caller.

    Example:
        votes = yield from Background.of(draw_votes())
        votes.start()
        ...
        yield from votes.wait(deadline)
        samples = votes.result()
    """

    def __init__(self, flow: Flow[T], loop: Any) -> None:
        self._flow, self._loop, self._context = flow, loop, contextvars.copy_context()
        self._future: Future[T] | None = None
        self._is_cancelled = False
        self._lock = threading.Lock()

    @classmethod
    def of(cls, flow: Flow[T]) -> Flow[Self]:
        """Return the flow, ready to be started."""
        return cls(flow, (yield Call(lambda: None, _running_loop)))

    @property
    def started(self) -> bool:
        """Whether the flow has been started."""
        return self._future is not None

    def start(self) -> None:
        """Start the flow, unless it was started or cancelled before. Any thread may call this."""
        with self._lock:
            if self._future or self._is_cancelled:
                return
            if self._loop:
                import asyncio

                submit = asyncio.run_coroutine_threadsafe
                self._future = self._context.run(submit, arun(self._flow), self._loop)
            else:
                self._future = Future()
                self._future.set_running_or_notify_cancel()
                # A daemon, so that a request which hangs does not keep the process from exiting.
                threading.Thread(target=self._work, name="agentguard", daemon=True).start()

    def wait(self, deadline: float | None) -> Flow[None]:
        """Wait until the started flow ends, or until the deadline on the monotonic clock."""
        future = self._future
        assert future

        async def ended() -> None:
            import asyncio

            waiter = asyncio.wrap_future(future)
            # The error is raised by `result`, so asyncio need not report it too.
            waiter.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.wait([waiter], timeout=seconds_left(deadline))

        yield Call(lambda: wait([future], seconds_left(deadline)), ended)

    def result(self) -> T:
        """Return the flow's result, or raise its error, or BudgetError if it has not ended."""
        if not (self._future and self._future.done()):
            raise too_late()
        return self._future.result()

    def cancel(self) -> None:
        """Keep the flow from starting, or stop its task. A thread runs on to its end."""
        with self._lock:
            self._is_cancelled = True
        if self._future:
            self._future.cancel()

    def _work(self) -> None:
        assert self._future
        try:
            self._future.set_result(self._context.run(run, self._flow))
        except BaseException as error:
            self._future.set_exception(error)


async def _running_loop() -> Any:
    import asyncio

    return asyncio.get_running_loop()
