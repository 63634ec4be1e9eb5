"""Reading a request within limits, and refusing one."""

import asyncio
from typing import Any

from fastapi import Request
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

MAX_BODY_BYTES = 32 << 20
MAX_BODY_SECONDS = 60


class HttpError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def error_body(status: int, message: str) -> dict[str, Any]:
    """OpenAI's shape, which clients know how to show."""
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def too_large() -> HttpError:
    return HttpError(413, f"The body is over {MAX_BODY_BYTES >> 20} MiB: send less.")


async def read_body(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large()
    body = bytearray()
    try:
        # A client that vanishes would otherwise keep its place among those served at once.
        async with asyncio.timeout(MAX_BODY_SECONDS):
            async for part in request.stream():
                body += part
                if len(body) > MAX_BODY_BYTES:
                    raise too_large()
    except (TimeoutError, ClientDisconnect):
        raise HttpError(408, f"The body took over {MAX_BODY_SECONDS} seconds to arrive.") from None
    return bytes(body)


async def read_json(request: Request) -> dict[str, Any]:
    body = await read_body(request)
    try:
        # This parser also refuses nesting past 200 levels.
        parsed = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise HttpError(400, f"The body is not JSON: {error}.") from None
    if not isinstance(parsed, dict):
        raise HttpError(400, "The body must be a JSON object.")
    return parsed
