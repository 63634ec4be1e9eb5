"""Sending several requests at once, within the budget, when some of them may fail."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from agentguard._internal.flow import Flow, Gather
from agentguard.models.protocol import Request, Sample

logger = logging.getLogger("agentguard")

_UNIQUE_ID_LENGTH = 20
"""A repeated response id marks a cached copy only at this length. Ollama's short ids collide."""


class Reply(NamedTuple):
    """The samples of one request, with the id that the provider gave its response."""

    id: str | None
    samples: list[Sample]


def draw_concurrently(
    request: Request, sizes: Sequence[int], send: Callable[[int], Flow[Reply]]
) -> Flow[list[Sample]]:
    """Run `send(i)` for each request i, which asks for `sizes[i]` samples. Return the samples.

    A sample that fails, times out or is a cache's copy is counted in `meter.failures`. If every
    request fails, the first one's own error is raised. Once the step has one sample, the others
    get a deadline in proportion to the time that it took, so that a hung vote cannot hold the step.
    """
    meter = request.meter
    count = meter.affordable(len(sizes), meter.tokens / max(meter.requests, 1))
    started = time.monotonic()

    def timed(index: int) -> Flow[Reply]:
        reply = yield from send(index)
        if meter.first_sample_seconds is None:
            meter.first_sample_seconds = time.monotonic() - started
        return reply

    results: list[Reply | BaseException]
    if request.stream and count == 1:
        try:
            results = [(yield from timed(0))]  # In line, so that what it emits reaches the caller.
        except Exception as error:
            results = [error]
    else:
        deadline = partial(meter.deadline_for, sum(sizes), started)
        results = yield Gather([timed(index) for index in range(count)], deadline)
    samples = []
    for size, reply in zip(sizes, results, strict=False):
        if isinstance(reply, BaseException) or not reply.samples:
            meter.failures += size
        elif reply.id in meter.reply_ids:
            meter.failures += len(reply.samples)
        else:
            samples += reply.samples
            if reply.id and len(reply.id) >= _UNIQUE_ID_LENGTH:
                meter.reply_ids.add(reply.id)
    errors = [result for result in results if isinstance(result, BaseException)]
    if errors and len(errors) == len(results):
        raise errors[0]
    if errors:
        logger.warning("%d of %d requests failed, one with %r", len(errors), count, errors[0])
    return samples
