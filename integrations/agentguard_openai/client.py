"""Guarding an OpenAI client.

The guard sits under the SDK, as its HTTP transport. So `create`, `parse`, `stream`, raw
responses and `with_options` are all guarded, and all give the SDK's own types.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from functools import cache
from typing import Any, TypeVar, Unpack, cast

import httpx2
import openai
from pydantic_core import from_json

from agentguard import Decision, Guard, InputError
from agentguard.integration import Handler, SettingsWithModel, astream, stream
from agentguard.models import Model
from agentguard.models.openai import OpenAIModel
from agentguard_openai.exchange import CONTEXT_HEADER, CONVERSATION_HEADER, FORMATS, Exchange

ClientT = TypeVar("ClientT", bound=openai.OpenAI | openai.AsyncOpenAI)

_OF_ONE_REQUEST = ("host", "content-length", CONVERSATION_HEADER, CONTEXT_HEADER)


def wrap(
    client: ClientT,
    guard: Guard | None = None,
    *,
    on_escalate: Handler | None = None,
    **settings: Unpack[SettingsWithModel],
) -> ClientT:
    """Return a copy of the client whose chat completions and responses are guarded.

    Args:
        client: An `OpenAI` or `AsyncOpenAI` client, or one of their Azure forms.
        guard: A guard to use. If it has a model, that model answers in place of the client's.
        on_escalate: Your own reviewer. It gets the decision, and returns True to approve it, an
            `Action` to use instead, or False or None to withhold it.
        **settings: Any of the settings of `Guard`.
    """
    if not isinstance(client, openai.OpenAI | openai.AsyncOpenAI):
        raise InputError(
            f"wrap() takes an OpenAI or AsyncOpenAI client, not {type(client).__name__}."
        )
    if inspect.iscoroutinefunction(on_escalate) and not isinstance(client, openai.AsyncOpenAI):
        raise InputError("An async on_escalate needs an AsyncOpenAI client.")
    guard = guard.replace(**settings) if guard else Guard(**settings)
    if on_escalate and guard.config.reviews.hold:
        raise InputError("on_escalate and hold each decide escalations: give one of them.")
    return cast(ClientT, _guarded(client, _Transport(client, guard, on_escalate)))


def _guarded(client: Any, transport: _Transport) -> Any:
    kind = httpx2.AsyncClient if isinstance(client, openai.AsyncOpenAI) else httpx2.Client
    guarded = client.copy(http_client=kind(transport=transport))
    guarded.__class__, guarded._agentguard = _guarded_class(client.__class__), transport
    return guarded


@cache
def _guarded_class(plain_class: Any) -> type:
    """Return a subclass that closes the two routes which do not pass through the transport."""

    def websocket_base_url(client: Any) -> Any:
        if client._agentguard.guard.config.gate.mode == "observe":
            return vars(client)["websocket_base_url"]
        raise InputError(
            "A WebSocket would take calls past the guard, so a wrapped client opens none. Use "
            "responses.create(stream=True), or the unwrapped client for audio that has no tools."
        )

    def with_options(client: Any, **options: Any) -> Any:
        # A new http_client must go under the guard, and not take the guard's place.
        transport, plain = client._agentguard, copy.copy(client)
        plain.__class__, plain._client = plain_class, transport.client._client
        plain = plain.copy(**options)
        return _guarded(plain, transport.for_client(plain))

    members = {"copy": with_options, "with_options": with_options}
    return type(
        plain_class.__name__,
        (plain_class,),
        members | {"websocket_base_url": property(websocket_base_url)},
    )


def decision_of(reply: Any) -> Decision | None:
    """Return the decision attached to a completion, a response, or the last event of a stream."""
    attached = getattr(reply, "agentguard", None)
    return Decision.model_validate(attached) if attached else None


class _Transport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    def __init__(self, client: Any, guard: Guard, on_escalate: Handler | None) -> None:
        self.client, self.guard, self._on_escalate = client, guard, on_escalate
        self._model: Model = guard.backend or OpenAIModel("", client=client)

    def for_client(self, client: Any) -> _Transport:
        """Return this transport for a copy of its client. What the model has learned is shared."""
        transport = copy.copy(self)
        transport.client = client
        if self.guard.backend is None:
            model: Any = copy.copy(self._model)
            model.connection, transport._model = OpenAIModel("", client=client).connection, model
        return transport

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = self._exchange(request)
        if exchange is None:
            return cast(httpx2.Response, self.client._client.send(request, stream=True))
        parts = stream(exchange.answer())
        return _response(exchange, _Parts(next(parts), parts))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = self._exchange(request)
        if exchange is None:
            return cast(httpx2.Response, await self.client._client.send(request, stream=True))
        parts = astream(exchange.answer())
        return _response(exchange, _AsyncParts(await anext(parts), parts))

    def close(self) -> None:
        self.client.close()

    async def aclose(self) -> None:
        await self.client.close()

    def _exchange(self, request: httpx2.Request) -> Exchange | None:
        codec = next((s for path, s in FORMATS.items() if request.url.path.endswith(path)), None)
        if codec is None or request.method != "POST":
            return None
        headers = {k: v for k, v in request.headers.items() if k not in _OF_ONE_REQUEST}
        headers = {k: v for k, v in headers.items() if not k.startswith("x-stainless")}
        upstream = {
            "path": str(request.url.copy_with(query=None)),
            "params": dict(request.url.params),
            "headers": headers,
            "timeout": httpx2.Timeout(**request.extensions["timeout"]),
        }
        return Exchange(
            self.guard,
            self._model,
            codec,
            from_json(request.content),
            request.headers,
            self._on_escalate,
            raises=True,
            # The caller's address and key are for the caller's provider alone.
            upstream={} if self.guard.backend else upstream,
        )


def _response(exchange: Exchange, parts: _Parts | _AsyncParts) -> httpx2.Response:
    kind = "text/event-stream" if exchange.streams else "application/json"
    return httpx2.Response(200, headers={"content-type": kind}, stream=parts)


class _Parts(httpx2.SyncByteStream):
    """The first part is read beforehand, so that a failed request raises where it was made."""

    def __init__(self, first: bytes, rest: Generator[bytes, None, None]) -> None:
        self._first, self._rest = first, rest

    def __iter__(self) -> Iterator[bytes]:
        yield self._first
        yield from self._rest

    def close(self) -> None:
        self._rest.close()


class _AsyncParts(httpx2.AsyncByteStream):
    def __init__(self, first: bytes, rest: AsyncGenerator[bytes, None]) -> None:
        self._first, self._rest = first, rest

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._first
        async for part in self._rest:
            yield part

    async def aclose(self) -> None:
        await self._rest.aclose()
