"""Starting the server, and telling the user how to reach it."""

from __future__ import annotations

import secrets
import socket
from collections.abc import Callable, Collection

from fastapi import FastAPI

from agentguard.guard import Guard
from agentguard.web.app import build_app
from agentguard.web.single_sign_on import SingleSignOn


def prepare(
    guard: Guard,
    listener: socket.socket,
    show: Callable[[str], object],
    token: str | None = None,
    operator_token: str | None = None,
    hosts: Collection[str] = (),
    single_sign_on: SingleSignOn | None = None,
) -> FastAPI:
    """Build the application, and call `show` with each line that says how to reach it.

    A token that is not given is generated and shown. A token that is given is never shown.
    """
    agents, operators = (given or secrets.token_urlsafe(24) for given in (token, operator_token))
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    store = guard.store
    if store:
        store.tidy()  # This opens the store, so that a fault in it is reported now.
    app = build_app(guard, agents, operators, hosts, single_sign_on)
    if guard.backend:
        show(
            f"Guarding {guard.backend.name or 'the model that each request names'} at {address}/v1"
        )
    if not token:
        show(f"API key that agents use, for this run: {agents}")
    if store:
        show(f"Receiving OTLP at {address} into {store.database.name}")
        shown = "YOUR_OPERATOR_TOKEN" if operator_token else operators
        show(f"Dashboard: {address}/login?token={shown}")
    return app
