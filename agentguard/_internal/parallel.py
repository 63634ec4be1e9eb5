"""Running one function over many jobs: here, or on a Ray cluster, with the same results."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from agentguard.errors import InputError, needs_extra

Job = TypeVar("Job")
Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spread(
    build: Callable[[], Callable[[Job], Result]],
    jobs: Iterable[Job],
    ray: str | None = None,
    threads: int = 1,
) -> Iterator[Result]:
    """Yield each job's result in order. `build()` makes the job function, once per process."""
    if ray:
        yield from _on_cluster(build, jobs, ray)
    elif threads == 1:
        yield from map(build(), jobs)
    else:
        pool = ThreadPoolExecutor(threads, "agentguard")
        try:
            yield from pool.map(build(), jobs)
        finally:
            pool.shutdown(cancel_futures=True)


class _Worker:
    def __init__(self, build: Callable[[], Callable[[Any], Any]]) -> None:
        self._build = build
        self._work: Callable[[Any], Any] | None = None

    def do(self, job: Any) -> Any:
        # Build on first use: Ray would report an error in `__init__` only as a dead actor.
        self._work = self._work or self._build()
        return self._work(job)


def _on_cluster(
    build: Callable[[], Callable[[Job], Result]], jobs: Iterable[Job], address: str
) -> Iterator[Result]:
    with needs_extra("ray", "A cluster"):
        import ray

    try:
        ray.init(
            address, ignore_reinit_error=True, logging_level=logging.ERROR, log_to_driver=False
        )
    except (ConnectionError, ValueError) as error:
        raise InputError(f"Cannot reach Ray at {address} ({error}): check the address.") from error
    size = max(1, int(ray.available_resources().get("CPU", 1)))
    actor: Any = ray.remote(num_cpus=1, max_restarts=2, max_task_retries=2)(_Worker)
    workers: list[Any] = []
    running: deque[Any] = deque()
    try:
        for number, job in enumerate(jobs):
            if number < size:
                workers.append(actor.options(scheduling_strategy="SPREAD").remote(build))
            running.append(workers[number % size].do.remote(job))
            if len(running) > 4 * size:
                yield ray.get(running.popleft())
        yield from map(ray.get, running)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    finally:
        for worker in workers:
            ray.kill(worker)
