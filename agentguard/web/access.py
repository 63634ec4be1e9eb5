"""Who may do what: agents send traces and call the proxy, and operators use the dashboard."""

from __future__ import annotations

import hmac
import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import parse_qsl

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from agentguard.errors import InputError
from agentguard.pages import render
from agentguard.web.requests import HttpError, read_body

_MAX_FORM_BYTES = 16 << 10
_SIGN_IN = "Sign in with the operator's token, or open the link that agentguard serve printed."
_WRONG_TOKEN = "That is not the operator's token. A generated one changes at each restart."


def sign_in_page(next: str, is_wrong_token: bool = False) -> Response:
    """Return the form that asks for the operator's token, and then leads to the path `next`."""
    message = _WRONG_TOKEN if is_wrong_token else _SIGN_IN
    page = render(
        "error.html", status=401, message=message, next=next, is_wrong_token=is_wrong_token
    )
    return HTMLResponse(page, 401)


def _same(given: str, token: str | None) -> bool:
    return bool(token) and hmac.compare_digest(given.encode(errors="replace"), str(token).encode())


def _bearer(request: Request) -> str:
    return request.headers.get("authorization", "").partition(" ")[2]


@dataclass(frozen=True, repr=False)
class Access:
    """The checks on a request. `agent` and `operator` are FastAPI dependencies.

    `hosts` are the names, besides localhost, that the dashboard may be reached by.
    """

    agent_token: str
    operator_token: str | None
    hosts: Collection[str]

    def __post_init__(self) -> None:
        if not self.agent_token or self.operator_token == "":
            raise InputError("A token is empty: pass a long random one.")
        if self.agent_token == self.operator_token:
            raise InputError(
                "The two tokens are the same, so an agent could approve its own actions."
            )

    async def agent(self, request: Request) -> None:
        """Let a request through only if it has the agents' token."""
        self._check_origin(request)
        given = (_bearer(request), request.headers.get("x-api-key", ""))  # Anthropic's header.
        if not any(_same(key, self.agent_token) for key in given):
            raise HttpError(
                401, "Send the agents' token, which agentguard serve printed or was given."
            )

    async def operator(self, request: Request) -> None:
        """Let a request through only if it has the operator's token, or the sign-in cookie."""
        self._check_host(request)
        self._check_origin(request)
        if _same(_bearer(request), self.operator_token):
            return
        if not _same(request.cookies.get(self._cookie(request), ""), self._session):
            raise HttpError(403 if _same(_bearer(request), self.agent_token) else 401, _SIGN_IN)
        if request.method != "GET" and "origin" not in request.headers:
            raise HttpError(
                403, "A change made with the cookie must come from the dashboard's pages."
            )

    async def sign_in(self, request: Request) -> Response:
        """Exchange the operator's token for a cookie, and go on to the page named by `next`.

        The token is in the sign-in form, or in the query of the link that the server prints.
        """
        self._check_host(request)
        self._check_origin(request)
        form = (await read_body(request, _MAX_FORM_BYTES)).decode(errors="replace")
        given = dict(parse_qsl(form if request.method == "POST" else request.url.query))
        # Only a path on this server is followed: a browser reads "//host" and "/\\host" as a site.
        path = given.get("next", "")
        path = path if re.match(r"/(?![/\\])[!-~]*\Z", path) else "/"
        if not _same(given.get("token", ""), self.operator_token):
            return sign_in_page(path, is_wrong_token="token" in given)
        response = RedirectResponse(path, 303)
        is_secure = request.url.scheme == "https"
        response.set_cookie(self._cookie(request), self._session, httponly=True, secure=is_secure)
        return response

    async def sign_out(self, request: Request) -> Response:
        """Remove this browser's cookie."""
        self._check_origin(request)
        response = RedirectResponse("/login", 303)
        response.delete_cookie(self._cookie(request))
        return response

    @property
    def _session(self) -> str:
        """The cookie's value. It is not the token, as browsers send it to all ports of a host."""
        key = (self.operator_token or "").encode()
        return hmac.digest(key, b"session", "sha256").hex() if key else ""

    @staticmethod
    def _cookie(request: Request) -> str:
        return f"agentguard-{request.scope['server'][1]}"

    def _check_host(self, request: Request) -> None:
        """Stop DNS rebinding, in which another site points its own name at this server."""
        host = request.headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        try:
            ipaddress.ip_address(name)
        except ValueError:
            if name not in ("localhost", *map(str.lower, self.hosts)):
                raise HttpError(
                    421, f"The host {name!r:.80} is not allowed: see --allow-host."
                ) from None

    @staticmethod
    def _check_origin(request: Request) -> None:
        origin = request.headers.get("origin")
        if (
            origin is not None
            and origin.partition("://")[2].lower() != request.headers.get("host", "").lower()
        ):
            raise HttpError(403, "Requests from other sites are not allowed.")
