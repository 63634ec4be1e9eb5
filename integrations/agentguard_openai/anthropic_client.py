"""Guarding an Anthropic client.

The guard takes over the client's `request` method. That lies above the SDK's retries, and above
the rewriting that the Bedrock and Vertex clients do, so all of those apply to each sample.
`create`, `parse`, `stream`, the beta forms and the tool runner are all guarded.
"""

from __future__ import annotations

import inspect
from functools import cache
from typing import Any

import anthropic
import httpx2

from agentguard import InputError
from agentguard.wire import CODECS
from agentguard_openai.exchange import Exchange
from agentguard_openai.http_answers import arespond, respond
from agentguard_openai.wrapping import Wrapping

_CODEC = CODECS["anthropic"]
_RAW_RESPONSE = "x-stainless-raw-response"


def guarded(wrapping: Wrapping) -> Any:
    """Return a copy of the plain client whose messages pass through the guard."""
    client = wrapping.client.copy()
    client.__class__, client._agentguard = _guarded_class(client.__class__), wrapping
    return client


@cache
def _guarded_class(plain_class: Any) -> type:
    def request(client: Any, cast_to: Any, options: Any, **how: Any) -> Any:
        if not _is_guarded(client._agentguard, options):
            return plain_class.request(client, cast_to, options, **how)
        options = client._copy_and_prepare(options)
        exchange, sent, details = _prepare(client, cast_to, options, how)
        response = respond(exchange, sent)
        if not exchange.streams:
            response.read()
        return client._process_response(response=response, **details)

    async def arequest(client: Any, cast_to: Any, options: Any, **how: Any) -> Any:
        if not _is_guarded(client._agentguard, options):
            return await plain_class.request(client, cast_to, options, **how)
        options = await client._copy_and_prepare(options)
        exchange, sent, details = _prepare(client, cast_to, options, how)
        response = await arespond(exchange, sent)
        if not exchange.streams:
            await response.aread()
        return await client._process_response(response=response, **details)

    def with_options(client: Any, **options: Any) -> Any:
        wrapping = client._agentguard
        return guarded(wrapping.for_client(wrapping.client.copy(**options)))

    members = {
        "request": arequest if inspect.iscoroutinefunction(plain_class.request) else request,
        "copy": with_options,
        "with_options": with_options,
        # Turn off message threads unless the guard only observes. The tool runner then sends its
        # whole history, which the guard has to see.
        "_supports_message_threads": property(
            lambda client: client._agentguard.observes and plain_class._supports_message_threads
        ),
    }
    return type(plain_class.__name__, (plain_class,), members)


def _is_guarded(wrapping: Wrapping, options: Any) -> bool:
    path = httpx2.URL(options.url).path if options.method.lower() == "post" else ""
    if path.endswith(f"{_CODEC.PATH}/batches") and not wrapping.observes:
        requests = (options.json_data or {}).get("requests") or ()
        if not isinstance(requests, list | tuple) or any(
            r["params"].get("tools") for r in requests
        ):
            raise InputError(
                "A batch's tool calls would come back unguarded: send it with the unwrapped "
                "client, and pass each answer to Guard.check."
            )
    return path.endswith(_CODEC.PATH)


def _prepare(
    client: Any, cast_to: Any, options: Any, how: dict[str, Any]
) -> tuple[Exchange, httpx2.Request, dict[str, Any]]:
    """Return a call's exchange, its HTTP request, and what the SDK needs to parse its response."""
    wrapping: Wrapping = client._agentguard
    cast_to = client._maybe_override_cast_to(cast_to, options)
    sent = client._build_request(options)
    own = {k: v for k, v in (options.headers or {}).items() if k.lower() != _RAW_RESPONSE}
    upstream = {
        "path": options.url,
        "params": options.params,
        "headers": own | wrapping.omitted(anthropic.omit),
    }
    if not isinstance(options.timeout, anthropic.NotGiven):
        upstream["timeout"] = options.timeout
    details = {"cast_to": cast_to, "options": options, "stream": False, "stream_cls": None} | how
    return wrapping.exchange(_CODEC, sent, upstream), sent, details
