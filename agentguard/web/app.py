"""The web application: its routes, which token each needs, and running it."""

from __future__ import annotations

import logging
import socket
from collections.abc import Collection
from importlib.metadata import entry_points
from typing import Any
from urllib.parse import quote

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentguard.errors import InputError, StoreError
from agentguard.guard import Guard
from agentguard.pages import CONTENT_POLICY, render
from agentguard.reviews import AlreadyClosedError
from agentguard.web import dashboard, receiver
from agentguard.web.access import Access, OperatorOnlyError, sign_in_page
from agentguard.web.indexer import Indexer
from agentguard.web.requests import HttpError, error_body
from agentguard.web.single_sign_on import SingleSignOn, remembering_peer

MAX_CONNECTIONS = 2048
MAX_HEADER_BYTES = 64 << 10
_HEADERS = [
    (b"content-security-policy", f"{CONTENT_POLICY}; frame-ancestors 'none'".encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
_STATUSES = {AlreadyClosedError: 409, InputError: 400, RequestValidationError: 400, StoreError: 503}


def build_app(
    guard: Guard,
    token: str,
    operator_token: str | None = None,
    hosts: Collection[str] = (),
    single_sign_on: SingleSignOn | None = None,
) -> FastAPI:
    """Build the application that serves a guard.

    It has the proxy if the guard has a model, and the OTLP receiver and the dashboard if the guard
    has a store. Agents send `token`, and the dashboard needs `operator_token` or a reviewer's.
    `hosts` are the names, besides localhost, that the dashboard may be reached by.
    `single_sign_on` also lets reviewers in through a proxy, if `run` serves the application.
    """
    store = guard.store
    access = Access(token, operator_token, hosts, store, single_sign_on)
    if guard.backend is None and store is None:
        raise InputError("There is nothing to serve: give --store, --model or both.")
    app = FastAPI(openapi_url=None)
    app.add_middleware(_SecurityHeaders)
    for kind in (HttpError, *_STATUSES):
        app.add_exception_handler(kind, _error_response)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    if guard.recorder.writer:
        # Uvicorn exits by raising the stop signal again, which would not wait for the writer.
        app.router.add_event_handler("shutdown", lambda: guard.flush(5))
    for plugin in entry_points(group="agentguard.routes") if guard.backend else ():
        app.include_router(plugin.load()(guard), dependencies=[Depends(access.agent)])
    if store:
        # A live calibration can change at any time, so only the Settings page shows that one.
        watch = None if guard.config.recording.live_settings else guard.watch
        in_use = watch.calibration if watch else None
        indexer = Indexer(store)
        app.router.add_event_handler("startup", indexer.start)
        app.router.add_event_handler("shutdown", indexer.stop)
        app.add_api_route("/login", access.sign_in, methods=["GET", "POST"])
        app.add_api_route("/logout", access.sign_out, methods=["POST"])
        app.include_router(
            receiver.routes(store, guard.recorder.masker), dependencies=[Depends(access.agent)]
        )
        app.include_router(
            dashboard.routes(store, in_use, guard.config.reviews.webhook),
            dependencies=[Depends(access.dashboard)],
        )
    return app


async def _error_response(request: Request, error: Any) -> Response:
    status = getattr(error, "status", None) or next(
        s for k, s in _STATUSES.items() if isinstance(error, k)
    )
    message = str(error)
    if isinstance(error, RequestValidationError):
        message = f"{error.errors()[0]['loc'][-1]}: {error.errors()[0]['msg']}."
    if request.scope["path"].startswith(("/api/", "/v1/")):
        return JSONResponse(error_body(status, message), status)
    if isinstance(error, OperatorOnlyError) and request.scope["path"] == "/":
        return RedirectResponse(f"/inbox?{request.url.query}".removesuffix("?"), 303)
    if status == 401:
        return sign_in_page(f"{quote(request.scope['path'])}?{request.url.query}".removesuffix("?"))
    return HTMLResponse(render("error.html", status=status, message=message), status)


class _SecurityHeaders:
    """Adds headers to every response.

    This is plain ASGI, because Starlette's BaseHTTPMiddleware hides that a client has hung up.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        await self._app(scope, receive, sending)


def listen(host: str, port: int) -> socket.socket:
    """Open the port. Call this before loading a model, so that a busy port is reported at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=MAX_CONNECTIONS)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port} ({error}): choose another --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serve the application on a socket from `listen`, until the process is told to stop."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("agentguard").setLevel(logging.INFO)
    server_for(app).run([listener])


def server_for(app: FastAPI) -> uvicorn.Server:
    """Return the HTTP server that `run` uses, with its limits, not yet started."""
    # There is no access log, because a URL can carry a token in its query.
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        http="h11",  # The other parser, httptools, has no limit on a header's size.
        h11_max_incomplete_event_size=MAX_HEADER_BYTES,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=10,
    )
    config.load()
    config.loaded_app = remembering_peer(config.loaded_app)
    return uvicorn.Server(config)
