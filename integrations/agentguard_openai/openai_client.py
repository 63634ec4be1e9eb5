"""Guarding an OpenAI client.

The guard sits under the SDK, as its HTTP transport. So `create`, `parse`, `stream`, raw
responses and `with_options` are all guarded, and all give the SDK's own types.
"""

from __future__ import annotations

import copy
from functools import cache
from typing import Any, cast

import httpx2
import openai

from agentguard import InputError
from agentguard.wire import CODECS
from agentguard_openai.exchange import Exchange
from agentguard_openai.http_answers import arespond, respond
from agentguard_openai.wrapping import Wrapping

_OF_ONE_REQUEST = ("host", "content-length", "x-stainless")


def guarded(wrapping: Wrapping) -> Any:
    """Return a copy of the plain client whose requests pass through the guard."""
    plain = wrapping.client
    kind = httpx2.AsyncClient if isinstance(plain, openai.AsyncOpenAI) else httpx2.Client
    client = plain.copy(http_client=kind(transport=_Transport(wrapping)))
    client.__class__, client._agentguard = _guarded_class(plain.__class__), wrapping
    return client


@cache
def _guarded_class(plain_class: Any) -> type:
    """Return a subclass that refuses WebSockets and keeps its copies guarded.

    A WebSocket, or a copy with a new `http_client`, would bypass the guard's transport.
    """

    def websocket_base_url(client: Any) -> Any:
        if client._agentguard.observes:
            return vars(client)["websocket_base_url"]
        raise InputError(
            "A WebSocket would take calls past the guard, so a wrapped client opens none. Use "
            "responses.create(stream=True), or the unwrapped client for audio that has no tools."
        )

    def with_options(client: Any, **options: Any) -> Any:
        # A new http_client must go under the guard, and not take the guard's place.
        wrapping, plain = client._agentguard, copy.copy(client)
        plain.__class__, plain._client = plain_class, wrapping.client._client
        return guarded(wrapping.for_client(plain.copy(**options)))

    members = {"copy": with_options, "with_options": with_options}
    return type(
        plain_class.__name__,
        (plain_class,),
        members | {"websocket_base_url": property(websocket_base_url)},
    )


class _Transport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    def __init__(self, wrapping: Wrapping) -> None:
        self._wrapping, self._plain = wrapping, wrapping.client

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if exchange := self._exchange(request):
            return respond(exchange, request)
        return cast(httpx2.Response, self._plain._client.send(request, stream=True))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if exchange := self._exchange(request):
            return await arespond(exchange, request)
        return cast(httpx2.Response, await self._plain._client.send(request, stream=True))

    def close(self) -> None:
        self._plain.close()

    async def aclose(self) -> None:
        await self._plain.close()

    def _exchange(self, request: httpx2.Request) -> Exchange | None:
        codecs = (CODECS["chat"], CODECS["responses"])
        codec = next((codec for codec in codecs if request.url.path.endswith(codec.PATH)), None)
        if codec is None or request.method != "POST":
            return None
        headers = {k: v for k, v in request.headers.items() if not k.startswith(_OF_ONE_REQUEST)}
        upstream = {
            "path": str(request.url.copy_with(query=None)),
            "params": dict(request.url.params),
            "headers": headers | self._wrapping.omitted(openai.omit),
            "timeout": httpx2.Timeout(**request.extensions["timeout"]),
        }
        return self._wrapping.exchange(codec, request, upstream)
