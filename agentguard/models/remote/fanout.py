"""Several requests at once, within the budget, where some may fail."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple

from agentguard._internal.flow import Flow, Gather
from agentguard.errors import InputError
from agentguard.messages import Message
from agentguard.models.protocol import Request, Sample

logger = logging.getLogger("agentguard")

_UNIQUE_ID_LENGTH = 20
"""Shorter response ids repeat by chance: Ollama's hold three digits."""


class Reply(NamedTuple):
    id: str | None
    samples: list[Sample]


def check_repeatable(tools: Iterable[Message], conversation: object) -> None:
    """Refuse a request that changes something at the provider, as every sample would do it."""
    if conversation:
        raise InputError(
            "Every sample would be added to the provider's conversation: "
            "use previous_response_id, or send the history."
        )
    for tool in tools:
        kind, asks = tool.get("type"), tool.get("require_approval") in (None, "always")
        if kind == "mcp_toolset" or (kind == "mcp" and not asks):
            raise InputError(
                "The provider runs this MCP server's tools itself, so every sample would run "
                "them: call the server from your agent, or have the provider ask for approval."
            )


def draw_concurrently(
    request: Request, count: int, send: Callable[[int], Flow[Reply]]
) -> Flow[list[Sample]]:
    """The samples of `count` requests. If every one fails, the first one's own error is raised."""
    meter = request.meter
    count = meter.affordable(count, meter.tokens / max(meter.requests, 1))
    results: list[Reply | BaseException]
    if request.stream and count == 1:
        results = [(yield from send(0))]  # In line, so that what it emits reaches the caller.
    else:
        results = yield Gather([send(index) for index in range(count)], meter.deadline)
    errors = [result for result in results if isinstance(result, BaseException)]
    meter.failures += len(errors)
    if errors and len(errors) == len(results):
        raise errors[0]
    if errors:
        logger.warning("%d of %d requests failed, one with %r", len(errors), count, errors[0])
    samples = []
    for reply in results:
        if isinstance(reply, BaseException):
            continue
        # The same id again is a cache's copy, not another vote.
        if reply.id not in meter.reply_ids:
            samples += reply.samples
        else:
            meter.failures += 1
        if reply.id and len(reply.id) >= _UNIQUE_ID_LENGTH:
            meter.reply_ids.add(reply.id)
    return samples
