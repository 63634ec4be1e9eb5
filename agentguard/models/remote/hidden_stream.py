"""Seeing a tool's name early in an answer that the caller did not ask to have streamed.

The request is streamed underneath the provider's SDK, which gets back the whole reply that it
expects. The SDK, and any agent framework on top of it, therefore read the reply with their usual
code. A server that will not stream, or that streams less than it otherwise says, is asked plainly.
"""

from __future__ import annotations

import copy
import json
import logging
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar

import httpx2
from pydantic import BaseModel

from agentguard._internal.flow import Call, Flow, arun, run
from agentguard.errors import ModelError
from agentguard.messages import Json
from agentguard.models.protocol import Request
from agentguard.models.remote.optional_params import MEMORY_SECONDS
from agentguard.wire import CODECS, Codec

logger = logging.getLogger("agentguard")

T = TypeVar("T")

_SDKS = ("openai", "anthropic")
_FRAMEWORKS = ("agents", "pydantic_ai")
_HOLDERS = ("wrapped", "_provider")
"""The attributes behind which Pydantic AI's models keep their client."""
_MAY_MEAN_NO_STREAMS = (400, 403, 404, 405, 406, 415, 422, 501)
_ABOUT_THE_BODY = ("content-type", "content-length", "content-encoding", "transfer-encoding")
_UNREADABLE = (ModelError, ValueError, LookupError, TypeError, AttributeError, httpx2.SSEError)
_MAX_SERVERS = 1024


def with_hidden_stream(owner: T, request: Request) -> T:
    """Return a copy of `owner` that reports each tool's name to `request.watch` as it is written.

    `owner` is a client of the `openai` or `anthropic` package, or a framework's model that holds
    one. Anything else comes back as it is, and so does an owner whose request has no watch.
    """
    if request.watch is None or request.stream or not hasattr(owner, "__dict__"):
        return owner
    parts = vars(owner)
    if not _is_of_an_sdk(owner):
        if _may_keep_state(owner):
            return owner
        held = {k: v for k, v in parts.items() if k in _HOLDERS or _is_of_an_sdk(v)}
        changes = {name: with_hidden_stream(value, request) for name, value in held.items()}
        if all(changes[name] is held[name] for name in held):
            return owner
        twin = copy.copy(owner)
        vars(twin).update(changes)
        return twin
    inner = parts.get("_client")
    if _is_of_an_sdk(inner) and "_post" in parts:  # A resource, such as `client.chat.completions`.
        resource: Any = type(owner)
        return resource(with_hidden_stream(inner, request))  # type: ignore[no-any-return]
    if not isinstance(inner, httpx2.Client | httpx2.AsyncClient):
        return owner
    twin = copy.copy(owner)
    vars(twin)["_client"] = _HttpClient(inner, request)
    for name in parts.copy():  # The client's cached resources would send through the original.
        if isinstance(getattr(type(owner), name, None), cached_property):
            vars(twin).pop(name, None)
    return twin


def _may_keep_state(model: object) -> bool:
    """Return whether a model may change itself in a request, which a copy would hide from it.

    A user's own class may do anything, and the Agents SDK's WebSocket model keeps its connection.
    LangChain's models are pydantic models, which are made to be copied.
    """
    kind = type(model)
    is_stock = kind.__module__.partition(".")[0] in _FRAMEWORKS and "WS" not in kind.__name__
    return not (is_stock or isinstance(model, BaseModel))


def _is_of_an_sdk(value: object) -> bool:
    return any(kind.__module__.partition(".")[0] in _SDKS for kind in type(value).__mro__)


@dataclass
class _Server:
    """What is known about the streams of one model at one address."""

    outline: Json | None = None
    """The outline of a reply with a tool call that was not streamed."""
    plain_until: float = 0.0

    def stop_streaming(self, why: str) -> None:
        logger.info("Votes wait for the whole first sample for a while, because %s.", why)
        self.plain_until = time.monotonic() + MEMORY_SECONDS


class _HttpClient:
    """Stands in for an SDK's HTTP client while one sample is drawn."""

    def __init__(self, http: Any, request: Request) -> None:
        assert request.watch
        self._http, self._watch, self._meter = http, request.watch, request.meter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._http, name)

    def send(self, request: httpx2.Request, **options: Any) -> Any:
        flow = self._exchange(request, options)
        return arun(flow) if isinstance(self._http, httpx2.AsyncClient) else run(flow)

    def _exchange(self, request: httpx2.Request, options: Json) -> Flow[httpx2.Response]:
        codec = next((c for c in CODECS.values() if request.url.path.endswith(c.PATH)), None)
        is_json = request.headers.get("content-type", "").startswith("application/json")
        body = json.loads(request.content) if codec and is_json else {}
        server = self._server(request, body)
        is_candidate = body.get("tools") and not body.get("stream")
        if not (codec and is_candidate) or time.monotonic() < server.plain_until:
            return (yield from self._send(request, options))
        if streaming := codec.streaming_body(body, server.outline):
            if response := (yield from self._stream(request, streaming, options, codec, server)):
                return response
            self._meter.add(requests=1)
        response = yield from self._send(request, options | {"stream": False})
        if response.is_success and streaming:
            server.stop_streaming("a request failed as a stream and then worked without one")
        elif response.is_success:
            with suppress(*_UNREADABLE):  # The SDK's caller reports a malformed reply.
                server.outline = codec.outline(response.json()) or server.outline
        return response

    def _server(self, request: httpx2.Request, body: Json) -> _Server:
        servers = self._watch.servers
        if len(servers) > _MAX_SERVERS:  # A proxy's clients can name any model.
            servers.clear()
        server: _Server = servers.setdefault((str(request.url), str(body.get("model"))), _Server())
        return server

    def _send(self, request: httpx2.Request, options: Json) -> Flow[httpx2.Response]:
        def send() -> Any:
            return self._http.send(request, **options)

        response: httpx2.Response = yield Call(send, send)
        return response

    def _stream(
        self, request: httpx2.Request, body: Json, options: Json, codec: Codec, server: _Server
    ) -> Flow[httpx2.Response | None]:
        """Return the response as if it had not been streamed, or None if streaming failed."""
        started = time.monotonic()
        streamed = httpx2.Request(
            request.method,
            request.url,
            headers=[(k, v) for k, v in request.headers.raw if k.lower() != b"content-length"],
            content=json.dumps(body, separators=(",", ":")).encode(),
            extensions=request.extensions,
        )
        response = yield from self._send(streamed, options | {"stream": True})
        try:
            kind = response.headers.get("content-type", "")
            if not (response.is_success and kind.startswith("text/event-stream")):
                yield Call(response.read, response.aread)
                return None if _may_refuse_streams(response) else response
            events, said_done = yield from self._events(response, codec, started)
            reply, is_whole = codec.assemble(events)
            # Some chat servers give no finish_reason, and end the stream with [DONE] alone.
            if not (is_whole or (codec.NAME == "chat" and said_done)):
                return None
            reply, is_complete = codec.as_unstreamed(reply, server.outline)
        except _UNREADABLE:
            return None
        finally:
            yield Call(response.close, response.aclose)
        if not is_complete:
            server.stop_streaming("the server's streams leave out fields of its replies")
        headers = [(k, v) for k, v in response.headers.multi_items() if k not in _ABOUT_THE_BODY]
        whole = httpx2.Response(
            response.status_code,
            headers=[*headers, ("content-type", "application/json")],
            content=json.dumps(reply).encode(),
            request=request,
            extensions=response.extensions,
        )
        whole.elapsed = timedelta(seconds=time.monotonic() - started)
        return whole

    def _events(
        self, response: httpx2.Response, codec: Codec, started: float
    ) -> Flow[tuple[list[Json], bool]]:
        """Read the stream. Return its events, and whether it ended with [DONE]."""
        source = httpx2.EventSource(response, max_event_size=None)
        blocking, awaitable = iter(source), aiter(source)
        advance = Call(lambda: next(blocking, None), lambda: anext(awaitable, None))
        # Without a stream, the time-out for one read would have limited the whole answer.
        limit = response.request.extensions.get("timeout", {}).get("read")
        events: list[Json] = []
        said_done = False
        while (message := (yield advance)) is not None:
            if limit is not None and time.monotonic() - started > limit:
                raise httpx2.ReadTimeout("The answer took too long.", request=response.request)
            if message.data.startswith("[DONE]"):
                said_done = True
            elif message.data:
                events.append(event := json.loads(message.data))
                for tool in codec.tools_named(event):
                    self._watch.on_call(tool)
        return events, said_done


def _may_refuse_streams(response: httpx2.Response) -> bool:
    if response.is_success:  # The server ignored the request for a stream, which does no harm.
        return False
    return response.status_code in _MAY_MEAN_NO_STREAMS or bool(
        response.is_server_error and re.search(r"\bstream", response.text, re.IGNORECASE)
    )
