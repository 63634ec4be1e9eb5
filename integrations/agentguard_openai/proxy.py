"""The routes of `agentguard serve` that speak OpenAI's and Anthropic's formats."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic_core import to_json

from agentguard import Guard, InputError
from agentguard.integration import arun, astream
from agentguard.web import error_body, read_json
from agentguard.wire import CODECS, Codec
from agentguard_openai.exchange import Exchange
from agentguard_openai.failures import failure_of

_CLIENT_LEFT = 499
_ROUTES = {codec.PATH.removeprefix("/v1"): codec for codec in CODECS.values()}


def routes(guard: Guard) -> APIRouter:
    """Return the proxy's routes, which answer with the guard's model."""
    model = guard.backend
    if model is None:
        raise InputError("The proxy needs a model: pass --model.")
    router = APIRouter()

    @router.get("/v1/models")
    async def models() -> dict[str, Any]:
        entry = {"id": model.name, "object": "model", "created": 0, "owned_by": "agentguard"}
        return {"object": "list", "data": [entry] if model.name else []}

    @router.post("/v1/messages/count_tokens")
    async def count_tokens(request: Request) -> Response:
        codec = CODECS["anthropic"]
        exchange = Exchange(guard, model, codec, await read_json(request), request.headers)
        try:
            return JSONResponse(await arun(exchange.count_tokens()))
        except Exception as error:
            return JSONResponse(*failure_of(error, codec))

    async def guarded(request: Request) -> Response:
        codec = _ROUTES[request.scope["path"].rpartition("/v1")[2]]
        exchange = Exchange(guard, model, codec, await read_json(request), request.headers)
        parts = astream(exchange.answer())
        try:
            first = await _first_unless_gone(parts, request)
        except Exception as error:
            return JSONResponse(*failure_of(error, codec))
        if first is None:
            return Response(status_code=_CLIENT_LEFT)
        # Pass on only the request id. The provider's other headers describe the proxy's account.
        headers = {k: v for k, v in exchange.provider_headers.items() if k.endswith("request-id")}
        if exchange.streams:
            return StreamingResponse(
                _events(first, parts, codec), 200, headers, "text/event-stream"
            )
        await parts.aclose()
        return Response(first, 200, headers, "application/json")

    for path in _ROUTES:
        router.add_api_route(f"/v1{path}", guarded, methods=["POST"])
        for misplaced in (path, f"/v1/v1{path}"):
            router.add_api_route(misplaced, _wrong_base_url, methods=["POST"])
    return router


async def _wrong_base_url() -> Response:
    hint = "Wrong base URL: end it in /v1 for an OpenAI client, and without /v1 for Anthropic's."
    return JSONResponse(error_body(404, hint), 404)


async def _first_unless_gone(parts: AsyncGenerator[bytes, None], request: Request) -> bytes | None:
    """Return the first part, or None if the client hangs up, which also stops the sampling."""
    first, gone = asyncio.ensure_future(anext(parts)), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([first, gone], return_when=asyncio.FIRST_COMPLETED)
        return first.result() if first.done() else None
    finally:
        first.cancel()
        gone.cancel()


async def _events(
    first: bytes, rest: AsyncGenerator[bytes, None], codec: Codec
) -> AsyncIterator[bytes]:
    async with aclosing(rest):
        yield first
        try:
            async for part in rest:
                yield part
        except Exception as error:
            name = b"event: error\n" if codec.NAME == "anthropic" else b""
            yield name + b"data: " + to_json(failure_of(error, codec).body) + b"\n\n"
