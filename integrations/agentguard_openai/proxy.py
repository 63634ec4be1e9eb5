"""The OpenAI-compatible routes of `agentguard serve`."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

import openai
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic_core import to_json

from agentguard import BudgetError, Guard, GuardError, InputError
from agentguard.integration import astream
from agentguard.web import error_body, read_json
from agentguard_openai.exchange import FORMATS, Exchange

logger = logging.getLogger("agentguard")

_CLIENT_LEFT = 499


def routes(guard: Guard) -> APIRouter:
    """Return the proxy's routes, which answer with the guard's model."""
    model = guard.backend
    if model is None:
        raise InputError("The proxy needs a model: pass --model.")
    router = APIRouter(prefix="/v1")

    @router.get("/models")
    async def models() -> dict[str, Any]:
        entry = {"id": model.name, "object": "model", "created": 0, "owned_by": "agentguard"}
        return {"object": "list", "data": [entry]}

    async def guarded(request: Request) -> Response:
        codec = FORMATS[request.scope["path"].rpartition("/v1")[2]]
        exchange = Exchange(guard, model, codec, await read_json(request), request.headers)
        parts = astream(exchange.answer())
        try:
            first = await _first_unless_gone(parts, request)
        except Exception as error:
            status, body, headers = _failure(error)
            return JSONResponse(body, status, headers)
        if first is None:
            return Response(status_code=_CLIENT_LEFT)
        if exchange.streams:
            return StreamingResponse(_events(first, parts), media_type="text/event-stream")
        await parts.aclose()
        return Response(first, media_type="application/json")

    for path in FORMATS:
        router.add_api_route(path, guarded, methods=["POST"])
    return router


async def _first_unless_gone(parts: AsyncGenerator[bytes, None], request: Request) -> bytes | None:
    """A client that hangs up stops the sampling that it would have been billed for."""
    first, gone = asyncio.ensure_future(anext(parts)), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([first, gone], return_when=asyncio.FIRST_COMPLETED)
        return first.result() if first.done() else None
    finally:
        first.cancel()
        gone.cancel()


async def _events(first: bytes, rest: AsyncGenerator[bytes, None]) -> AsyncIterator[bytes]:
    async with aclosing(rest):
        yield first
        try:
            async for part in rest:
                yield part
        except Exception as error:
            yield b"data: " + to_json(_failure(error)[1]) + b"\n\n"


def _failure(error: Exception) -> tuple[int, dict[str, Any], dict[str, str]]:
    if isinstance(error, openai.AuthenticationError):
        # The provider's message can quote the proxy's key, and it is not the client's to fix.
        status, message = 502, "The provider refused the proxy's own API key: check OPENAI_API_KEY."
    elif isinstance(error, openai.APIStatusError):
        headers = {k: v for k, v in error.response.headers.items() if k.startswith("retry-after")}
        logger.warning("The provider answered %d", error.status_code)
        body = error.body if isinstance(error.body, dict) else {"message": error.message}
        return error.status_code, {"error": body}, headers
    elif isinstance(error, openai.APITimeoutError | BudgetError):
        status, message = 504, str(error)
    elif isinstance(error, openai.OpenAIError | GuardError):
        status, message = 400 if isinstance(error, InputError) else 502, str(error)
    else:
        logger.error("A request failed", exc_info=error)
        status, message = 500, f"The guard failed with {type(error).__name__}: see the proxy's log."
    if status >= 500:
        logger.warning("Answered %d: %s", status, message)
    return status, error_body(status, message), {}
