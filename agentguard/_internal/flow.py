"""Algorithms written once for sync and async callers.

A flow is a generator that yields effects and is sent their results. `run` and `arun` carry the
effects out; `stream` and `astream` also pass on what the flow emits.
"""

from __future__ import annotations

import contextvars
import inspect
import os
import queue
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, Self, TypeAlias, TypeVar

from agentguard.errors import BudgetError

T = TypeVar("T")

MAX_CONCURRENT = 16
"""The most flows of one `Gather` that run at a time."""
_LOOP_CHECK_SECONDS = 0.2
_MAX_THREADS = 1024


@dataclass(slots=True)
class Call:
    """Wait for one operation. If `awaitable` is None, async callers run `blocking` in a thread."""

    blocking: Callable[[], Any]
    awaitable: Callable[[], Awaitable[Any]] | None = None


@dataclass(slots=True)
class Gather:
    """Run flows side by side, and receive each one's result or exception, in order.

    A flow that is still running at the deadline, on the monotonic clock, gets a BudgetError. A
    deadline can be a function, which is asked again whenever a flow ends.
    """

    flows: Sequence[Flow[Any]]
    deadline: float | Callable[[], float | None] | None = None

    def seconds_left(self) -> float | None:
        return seconds_left(self.deadline() if callable(self.deadline) else self.deadline)


@dataclass(slots=True)
class Emit:
    """Hand a value to whoever streams the flow."""

    value: Any


Effect: TypeAlias = Call | Gather | Emit
Flow: TypeAlias = Generator[Effect, Any, T]


class _Abandoned(BaseException):
    """Thrown into a flow whose consumer stopped. Unlike GeneratorExit, it lets clean-up yield."""


def awaited(function: Callable[[], Awaitable[Any]], loop: Any = None) -> Call:
    """Return the call of an async function that has no blocking form.

    For a blocking caller, the function runs on `loop`, which owns its clients. If `loop` is missing
    or has stopped, the function runs on a spare event loop in a background thread.
    """

    async def call() -> Any:
        return await function()

    def blocking() -> Any:
        import asyncio

        if loop and loop.is_running():
            future = asyncio.run_coroutine_threadsafe(call(), loop)
            while loop.is_running() and not wait([future], _LOOP_CHECK_SECONDS).done:
                pass
            if future.done() and not future.cancelled():
                return future.result()
            with suppress(RuntimeError):  # The loop may be closed.
                future.cancel()
        return asyncio.run_coroutine_threadsafe(call(), _spare_loop(os.getpid())).result()

    return Call(blocking, call)


@cache
def _spare_loop(process: int) -> Any:
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="agentguard-loop", daemon=True).start()
    return loop


def perform(function: Callable[..., T | Flow[T]], *args: Any) -> Flow[T]:
    """Call a function that is either a flow or plain and blocking."""
    result: T
    if inspect.isgeneratorfunction(function):
        result = yield from function(*args)
    else:
        result = yield Call(lambda: function(*args))
    return result


class _Stepper(Generic[T]):
    """Advances a flow by sending it `reply`, or by raising in it the error of a `with` block."""

    result: T

    def __init__(self, flow: Flow[T]) -> None:
        self._flow = flow
        self._resume: Callable[[Any], Effect] = flow.send
        self.reply: Any = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Effect:
        try:
            return self._resume(self.reply)
        except StopIteration as stop:
            self.result = stop.value
            raise
        except _Abandoned:
            raise GeneratorExit from None

    def __enter__(self) -> None:
        self._resume = self._flow.send

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if error is not None:
            self._resume = self._flow.throw
            self.reply = _Abandoned() if isinstance(error, GeneratorExit) else error
        return True


def relabelled(flow: Flow[T], convert: Callable[[Any], Any]) -> Flow[T]:
    """Run the flow, and pass everything that it emits through `convert`."""
    for effect in (steps := _Stepper(flow)):
        with steps:
            steps.reply = yield Emit(convert(effect.value)) if isinstance(effect, Emit) else effect
    return steps.result


def seconds_left(deadline: float | None) -> float | None:
    """Return the time until a deadline on the monotonic clock, or None if there is none."""
    return None if deadline is None else max(0.0, deadline - time.monotonic())


def stream(flow: Flow[T]) -> Generator[Any, None, T]:
    """Run a flow in this thread, and yield what it emits."""
    for effect in (steps := _Stepper(flow)):
        with steps:
            if isinstance(effect, Emit):
                steps.reply = yield effect.value
            else:
                steps.reply = effect.blocking() if isinstance(effect, Call) else _gather(effect)
    return steps.result


async def astream(flow: Flow[Any]) -> AsyncGenerator[Any, None]:
    """Run a flow on the event loop, and yield what it emits."""
    import asyncio  # Slow to import, and already loaded wherever this runs.

    for effect in (steps := _Stepper(flow)):
        with steps:
            if isinstance(effect, Emit):
                steps.reply = yield effect.value
            elif isinstance(effect, Gather):
                steps.reply = await _agather(effect)
            elif effect.awaitable:
                steps.reply = await effect.awaitable()
            else:
                steps.reply = await asyncio.get_running_loop().run_in_executor(
                    _threads(os.getpid()), contextvars.copy_context().run, effect.blocking
                )


def run(flow: Flow[T]) -> T:
    """Run a flow in this thread, and return its result."""
    results: list[T] = []
    for _ in stream(_keeping_result(flow, results)):
        pass
    return results[0]


async def arun(flow: Flow[T]) -> T:
    """Run a flow on the event loop, and return its result."""
    results: list[T] = []
    async with aclosing(astream(_keeping_result(flow, results))) as emitted:
        async for _ in emitted:
            pass
    return results[0]


def _keeping_result(flow: Flow[T], results: list[T]) -> Flow[None]:
    results.append((yield from flow))


def too_late() -> BudgetError:
    """Return the error of a flow that was still running at its deadline."""
    return BudgetError("The model did not answer within the step's budget: raise Budget.seconds.")


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Return this process's pool for blocking calls. asyncio's default pool is too small."""
    return ThreadPoolExecutor(_MAX_THREADS, "agentguard")


def _gather(effect: Gather) -> list[Any]:
    if len(effect.flows) == 1 and effect.seconds_left() is None:
        try:
            return [run(effect.flows[0])]
        except Exception as error:
            return [error]
    waiting = deque((i, flow, contextvars.copy_context()) for i, flow in enumerate(effect.flows))
    ended = queue.SimpleQueue[tuple[int, Any]]()

    def work() -> None:
        with suppress(IndexError):
            while True:
                index, flow, context = waiting.popleft()
                try:
                    ended.put((index, context.run(run, flow)))
                except BaseException as error:
                    ended.put((index, error))

    # Daemons, so that a request which hangs does not keep the process from exiting.
    for _ in effect.flows[:MAX_CONCURRENT]:
        threading.Thread(target=work, name="agentguard", daemon=True).start()
    results: list[Any] = [too_late() for _ in effect.flows]
    try:
        with suppress(queue.Empty):
            for _ in effect.flows:
                index, results[index] = ended.get(timeout=effect.seconds_left())
    finally:
        waiting.clear()
    return results


async def _agather(effect: Gather) -> list[Any]:
    import asyncio

    slots = asyncio.Semaphore(MAX_CONCURRENT)
    results: list[Any] = [too_late() for _ in effect.flows]

    async def work(index: int, flow: Flow[Any]) -> None:
        async with slots:
            try:
                results[index] = await arun(flow)
            except Exception as error:
                results[index] = error
        if not timer.expired() and (left := effect.seconds_left()) is not None:
            timer.reschedule(asyncio.get_running_loop().time() + left)

    with suppress(TimeoutError):
        async with asyncio.timeout(effect.seconds_left()) as timer, asyncio.TaskGroup() as group:
            for index, flow in enumerate(effect.flows):
                group.create_task(work(index, flow))
    return results
