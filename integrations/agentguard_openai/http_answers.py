"""An exchange's answer as the HTTP response that a provider's SDK expects."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator

import httpx2

from agentguard.integration import astream, stream
from agentguard_openai.exchange import Exchange

_OF_THE_BODY = ("content-", "transfer-encoding", "connection", "set-cookie")


def respond(exchange: Exchange, request: httpx2.Request) -> httpx2.Response:
    """Return the exchange's answer as an HTTP response.

    The first bytes are read here, so that a failure is raised by the SDK call itself, and not later
    while the caller reads the stream.
    """
    parts = stream(exchange.answer())
    return _response(exchange, request, _Parts(next(parts), parts))


async def arespond(exchange: Exchange, request: httpx2.Request) -> httpx2.Response:
    """The async form of `respond`."""
    parts = astream(exchange.answer())
    return _response(exchange, request, _AsyncParts(await anext(parts), parts))


def _response(
    exchange: Exchange, request: httpx2.Request, parts: _Parts | _AsyncParts
) -> httpx2.Response:
    headers = {k: v for k, v in exchange.provider_headers.items() if not k.startswith(_OF_THE_BODY)}
    headers["content-type"] = "text/event-stream" if exchange.streams else "application/json"
    return httpx2.Response(200, headers=headers, stream=parts, request=request)


class _Parts(httpx2.SyncByteStream):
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
