"""Sending JSON through a provider's SDK, which does the authentication and the retries."""

from __future__ import annotations

import asyncio
import inspect
import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

import httpx2

from agentguard._internal.flow import Call, seconds_left
from agentguard._internal.forks import renew_after_fork
from agentguard.errors import InputError, ModelError
from agentguard.messages import Json
from agentguard.models.remote.relay import NOT_JSON

_PATIENCE = 600
_DONE = b"[DONE]"
_inherited: list[object] = []
"""A parent process's clients. They are kept because closing one takes a lock that may be held."""


@dataclass
class Receipt:
    """An HTTP response's headers, and whether its stream ended properly."""

    headers: Mapping[str, str] = field(default_factory=dict)
    _tail: bytes = b""

    @property
    def stream_ended(self) -> bool:
        """Whether the stream closed with `[DONE]`, which the SDK does not pass on."""
        return self._tail.rstrip().endswith(_DONE)

    def watch(self, stream: Any) -> Any:
        """Fill this receipt in while the SDK reads its stream. Return the stream."""
        response = stream.response
        self.headers, read, aread = response.headers, response.iter_bytes, response.aiter_bytes

        def noted(data: bytes) -> bytes:
            self._tail = (self._tail + data)[-32:]
            return data

        def iter_bytes(*args: Any) -> Iterator[bytes]:
            yield from map(noted, read(*args))

        async def aiter_bytes(*args: Any) -> AsyncIterator[bytes]:
            async for data in aread(*args):
                yield noted(data)

        response.iter_bytes, response.aiter_bytes = iter_bytes, aiter_bytes
        return stream


class Connection:
    """A sync or async client of the `openai` or `anthropic` package, which is `sdk`.

    `make_async` builds an async twin of a client that the guard made itself.
    """

    def __init__(
        self, sdk: ModuleType, client: Any, make_async: Callable[[], Any] | None = None
    ) -> None:
        self.client = client
        self.sdk, self.is_async = sdk, _is_async(client)
        self._make_async, self._new_http_client = make_async, sdk.DefaultHttpxClient
        # An async client's connections belong to the event loop that opened them.
        self._by_loop: dict[asyncio.AbstractEventLoop, Any] = {}
        self._home: asyncio.AbstractEventLoop | None = None

    @classmethod
    def to(cls, sdk: ModuleType, base_url: str | None, api_key: str | None) -> Connection:
        """Return a connection with new clients of its own."""
        if base_url and urlsplit(base_url).scheme not in ("http", "https"):
            raise InputError("base_url must begin with http:// or https://.")
        options = {"base_url": base_url, "api_key": api_key}
        connection = cls(sdk, sdk.Client(**options), lambda: sdk.AsyncClient(**options))
        renew_after_fork(connection, cls._leave_parent)
        return connection

    def _leave_parent(self) -> None:
        """Open new sockets in a forked child, which would otherwise read its siblings' answers."""
        _inherited.append((self.client, self._by_loop))
        self.client = self.client.copy(http_client=self._new_http_client())
        self._by_loop, self._home = {}, None

    def call(
        self,
        path: str,
        body: Json,
        deadline: float | None = None,
        options: Json | None = None,
        *,
        once: bool = False,
        receipt: Receipt | None = None,
        adapt: Callable[[Any], Any] = lambda client: client,
    ) -> Call:
        """Return a POST that gives the parsed reply, or a stream of events if the body asks.

        `options` are the SDK's request options. `once` turns off the retries of a client that the
        guard made, while a user's client keeps its own. `adapt` turns the SDK's client into the one
        that sends this request.
        """
        options, streams, notes = (
            dict(options or {}),
            bool(body.get("stream")),
            receipt or Receipt(),
        )
        if deadline is not None:
            options["timeout"] = seconds_left(deadline)
        # Turn off the SDK's retries for `once`, and for a stream, which could outlast the deadline.
        if (deadline is not None and streams) or (once and self._make_async):
            options["max_retries"] = 0

        def post(client: Any) -> Any:
            return adapt(client).post(
                path,
                body=body,
                cast_to=object if streams else httpx2.Response,
                options=options,
                stream=streams,
                stream_cls=(self.sdk.AsyncStream if _is_async(client) else self.sdk.Stream)[object],
            )

        def read(answer: Any) -> Any:
            if streams:
                return notes.watch(answer)
            notes.headers = answer.headers
            try:
                return answer.json()
            except (json.JSONDecodeError, UnicodeDecodeError) as error:
                raise ModelError(NOT_JSON) from error

        def blocking() -> Any:
            if not self.is_async:
                return read(post(self.client))
            if self._home is None:
                raise InputError("This model has an async client: use adecide, or a sync client.")
            # Run on the async client's own event loop. Observe mode calls this from another thread.
            return asyncio.run_coroutine_threadsafe(awaitable(), self._home).result(_PATIENCE)

        async def awaitable() -> Any:
            return read(await post(self._async_client()))

        return Call(blocking, awaitable if self._make_async or self.is_async else None)

    def _async_client(self) -> Any:
        loop = self._home = asyncio.get_running_loop()
        if self._make_async is None:
            return self.client
        if loop not in self._by_loop:
            self._by_loop = {
                old: client for old, client in self._by_loop.items() if not old.is_closed()
            }
            self._by_loop[loop] = self._make_async()
        return self._by_loop[loop]


def _is_async(client: Any) -> bool:
    return inspect.iscoroutinefunction(client.post)
