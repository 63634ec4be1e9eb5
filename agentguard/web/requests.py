"""Reading a request's body within limits, and the error for a request that cannot be served."""

import asyncio
from typing import Any

from fastapi import Depends, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

MAX_BODY_BYTES = 32 << 20
MAX_BODY_SECONDS = 60


class HttpError(Exception):
    """Raise this in a route to answer with an error status and a message for the client."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def error_body(status: int, message: str) -> dict[str, Any]:
    """Return an error as JSON in OpenAI's shape, which its clients know how to show."""
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def too_large(limit: int | None = None) -> HttpError:
    """Return the error for a body over `limit` bytes, which defaults to MAX_BODY_BYTES."""
    mebibytes = (limit or MAX_BODY_BYTES) / 2**20
    return HttpError(413, f"The body is over {mebibytes:.3g} MiB: send less.")


async def read_body(request: Request, limit: int | None = None) -> bytes:
    """Read a request's body, raising `HttpError` if it is too large or too slow to arrive."""
    limit = limit or MAX_BODY_BYTES
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large(limit)
    body = bytearray()
    try:
        # Without a deadline, a client that vanished would hold one of the connections for ever.
        async with asyncio.timeout(MAX_BODY_SECONDS):
            async for part in request.stream():
                body += part
                if len(body) > limit:
                    raise too_large(limit)
    except (TimeoutError, ClientDisconnect):
        raise HttpError(408, f"The body took over {MAX_BODY_SECONDS} seconds to arrive.") from None
    return bytes(body)


async def read_json(request: Request) -> dict[str, Any]:
    """Read a request's body as a JSON object, raising `HttpError` if it is anything else."""
    body = await read_body(request)
    try:
        # This parser also refuses nesting past 200 levels.
        parsed = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise HttpError(400, f"The body is not JSON: {error}.") from None
    if not isinstance(parsed, dict):
        raise HttpError(400, "The body must be a JSON object.")
    return parsed


def json_body(model: type[BaseModel]) -> Any:
    """Mark a route's parameter as the JSON body: `Annotated[Model, json_body(Model)]`.

    FastAPI's own body parameters have no size limit, and are read before the token is checked.
    """

    async def read(request: Request) -> BaseModel:
        try:
            return model.model_validate(await read_json(request))
        except ValidationError as error:
            raise RequestValidationError(error.errors()) from None

    return Depends(read)
