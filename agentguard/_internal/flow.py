"""Algorithms written once for sync and async callers.

A flow is a generator that yields effects and is sent their results. `run` and `arun` carry the
effects out; `stream` and `astream` also pass on what the flow emits.
"""

from __future__ import annotations

import contextvars
import inspect
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeAlias, TypeVar

from agentguard.errors import BudgetError

T = TypeVar("T")

MAX_CONCURRENT = 16


@dataclass(slots=True)
class Call:
    """Wait for one operation. With no async form, async callers run it in a thread."""

    blocking: Callable[[], Any]
    awaitable: Callable[[], Awaitable[Any]] | None = None


@dataclass(slots=True)
class Gather:
    """Run flows side by side, and receive each one's result or exception, in order."""

    flows: Sequence[Flow[Any]]
    deadline: float | None = None


@dataclass(slots=True)
class Emit:
    """Hand a value to whoever streams the flow."""

    value: Any


Effect: TypeAlias = Call | Gather | Emit
Flow: TypeAlias = Generator[Effect, Any, T]


class _Abandoned(BaseException):
    """Thrown into a flow whose reader left. Unlike GeneratorExit, it lets clean-up yield."""


def perform(function: Callable[..., T | Flow[T]], *args: Any) -> Flow[T]:
    """Call a function that is either a flow or plain and blocking."""
    result: T
    if inspect.isgeneratorfunction(function):
        result = yield from function(*args)
    else:
        result = yield Call(lambda: function(*args))
    return result


class _Stepper(Generic[T]):
    """Iterates over a flow's effects. The flow gets `reply`, or the error of a `with` block."""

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
    """The flow, with everything that it emits converted."""
    for effect in (steps := _Stepper(flow)):
        with steps:
            steps.reply = yield Emit(convert(effect.value)) if isinstance(effect, Emit) else effect
    return steps.result


def seconds_left(deadline: float | None) -> float | None:
    return None if deadline is None else max(0.0, deadline - time.monotonic())


def stream(flow: Flow[T]) -> Generator[Any, None, T]:
    for effect in (steps := _Stepper(flow)):
        with steps:
            if isinstance(effect, Emit):
                steps.reply = yield effect.value
            else:
                steps.reply = effect.blocking() if isinstance(effect, Call) else _gather(effect)
    return steps.result


async def astream(flow: Flow[Any]) -> AsyncGenerator[Any, None]:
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
                steps.reply = await asyncio.to_thread(effect.blocking)


def run(flow: Flow[T]) -> T:
    results: list[T] = []
    for _ in stream(_keeping_result(flow, results)):
        pass
    return results[0]


async def arun(flow: Flow[T]) -> T:
    results: list[T] = []
    async with aclosing(astream(_keeping_result(flow, results))) as emitted:
        async for _ in emitted:
            pass
    return results[0]


def _keeping_result(flow: Flow[T], results: list[T]) -> Flow[None]:
    results.append((yield from flow))


def _too_late() -> BudgetError:
    return BudgetError("The model did not answer within the step's budget: raise Budget.seconds.")


def _gather(effect: Gather) -> list[Any]:
    if len(effect.flows) == 1 and effect.deadline is None:
        try:
            return [run(effect.flows[0])]
        except Exception as error:
            return [error]
    pool = ThreadPoolExecutor(MAX_CONCURRENT, "agentguard")
    try:
        futures = [pool.submit(contextvars.copy_context().run, run, f) for f in effect.flows]
        done, _ = wait(futures, seconds_left(effect.deadline))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return [(f.exception() or f.result()) if f in done else _too_late() for f in futures]


async def _agather(effect: Gather) -> list[Any]:
    import asyncio

    slots = asyncio.Semaphore(MAX_CONCURRENT)

    async def bounded(flow: Flow[Any]) -> Any:
        timer = asyncio.timeout(seconds_left(effect.deadline))
        try:
            async with timer, slots:
                return await arun(flow)
        except Exception as error:
            return _too_late() if timer.expired() else error

    if len(effect.flows) == 1:
        return [await bounded(effect.flows[0])]
    return await asyncio.gather(*map(bounded, effect.flows))
