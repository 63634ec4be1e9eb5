"""JSON over the OpenAI SDK, which does the authentication and the retries."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import openai

from agentguard._internal.flow import Call, seconds_left
from agentguard.errors import InputError, ModelError
from agentguard.models.remote.relay import NOT_JSON

Client = openai.OpenAI | openai.AsyncOpenAI

_PATIENCE = 600


@contextmanager
def _expecting_json() -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        raise ModelError(NOT_JSON) from error


class Connection:
    def __init__(
        self, client: Client, make_async: Callable[[], openai.AsyncOpenAI] | None = None
    ) -> None:
        self.client = client
        self._make_async = make_async
        # An async client's connections belong to the event loop that opened them.
        self._by_loop: dict[asyncio.AbstractEventLoop, openai.AsyncOpenAI] = {}
        self._home: asyncio.AbstractEventLoop | None = None

    @classmethod
    def to(cls, base_url: str | None, api_key: str | None, key_variable: str) -> Connection:
        if base_url and urlsplit(base_url).scheme not in ("http", "https"):
            raise InputError("base_url must begin with http:// or https://.")
        key = api_key or os.environ.get(key_variable)
        if not key and not (base_url or os.environ.get("OPENAI_BASE_URL")):
            raise InputError(f"There is no API key: set {key_variable}, or pass base_url.")
        options: dict[str, Any] = {"base_url": base_url, "api_key": key or "unused"}
        return cls(openai.OpenAI(**options), lambda: openai.AsyncOpenAI(**options))

    def call(
        self,
        path: str,
        body: dict[str, Any],
        deadline: float | None = None,
        options: dict[str, Any] | None = None,
        once: bool = False,
    ) -> Call:
        """A POST that gives the parsed reply, or a stream of parsed events if the body asks.

        `once` turns off the retries of a client that the guard made. A user's client keeps its own.
        """
        options = dict(options or {})
        if deadline is not None:
            options["timeout"] = seconds_left(deadline)

        def post(client: Any) -> Any:
            # Nothing else would hold a stream's retries to the deadline.
            if (deadline is not None and body.get("stream")) or (once and self._make_async):
                client = client.with_options(max_retries=0)
            streams = openai.Stream if isinstance(client, openai.OpenAI) else openai.AsyncStream
            return client.post(
                path,
                body=body,
                cast_to=object,
                options=options,
                stream=bool(body.get("stream")),
                stream_cls=streams[object],
            )

        @_expecting_json()
        def blocking() -> Any:
            if isinstance(self.client, openai.OpenAI):
                return post(self.client)
            if self._home is None:
                raise InputError("This model has an async client: use adecide, or a sync client.")
            # Observe mode's thread borrows the loop on which the client lives.
            return asyncio.run_coroutine_threadsafe(post(self.client), self._home).result(_PATIENCE)

        async def awaitable() -> Any:
            with _expecting_json():
                return await post(self._async_client())

        can_await = self._make_async or isinstance(self.client, openai.AsyncOpenAI)
        return Call(blocking, awaitable if can_await else None)

    def _async_client(self) -> Client:
        loop = self._home = asyncio.get_running_loop()
        if self._make_async is None:
            return self.client
        if loop not in self._by_loop:
            self._by_loop = {
                old: client for old, client in self._by_loop.items() if not old.is_closed()
            }
            self._by_loop[loop] = self._make_async()
        return self._by_loop[loop]
