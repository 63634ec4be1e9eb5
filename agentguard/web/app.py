"""The application: a token on everything but the health check."""

from __future__ import annotations

import hmac
import logging
import socket
from importlib.metadata import entry_points

import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse

from agentguard.errors import InputError
from agentguard.guard import Guard
from agentguard.web.requests import Refused, error_body


def build_app(guard: Guard, token: str) -> FastAPI:
    if not token:
        raise InputError("The token is empty: pass a long random one.")
    app = FastAPI(openapi_url=None)

    async def authorise(request: Request) -> None:
        given = request.headers.get("authorization", "").partition(" ")[2]
        if not hmac.compare_digest(given.encode(), token.encode()):
            raise Refused(
                401, "Use the token that agentguard serve was given, or printed, as the API key."
            )

    @app.exception_handler(Refused)
    async def refuse(request: Request, error: Refused) -> JSONResponse:
        return JSONResponse(error_body(error.status, str(error)), error.status)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    for plugin in entry_points(group="agentguard.routes"):
        app.include_router(plugin.load()(guard), dependencies=[Depends(authorise)])
    return app


def listen(host: str, port: int) -> socket.socket:
    """Taken before a model is loaded, so that a busy port is reported at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port} ({error}): choose another --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(app: FastAPI, listener: socket.socket) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("agentguard").setLevel(logging.INFO)
    # No access log: an address can carry a key in its query.
    config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_keep_alive=75)
    uvicorn.Server(config).run([listener])
