"""Who may do what.

Agents send traces and call the proxy. Operators use the whole dashboard. Reviewers use only the
routes that are marked `for_reviewers`.
"""

from __future__ import annotations

import hmac
import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import parse_qsl

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse

from agentguard.errors import InputError
from agentguard.pages import render
from agentguard.reviews.reviewers import reviewer_of, session_key
from agentguard.store import Store
from agentguard.web.requests import HttpError, read_body
from agentguard.web.single_sign_on import SingleSignOn
from agentguard.web.users import User, current_user, is_for_reviewers

_MAX_FORM_BYTES = 16 << 10
_SIGN_IN = "Sign in with your token, or open the link that agentguard serve printed."
_WRONG_TOKEN = (
    "That is not the operator's token or a reviewer's. A reviewer's may have been revoked, and an "
    "operator's that the server generated changes at each restart."
)


class OperatorOnlyError(HttpError):
    """A reviewer asked for a route that is the operator's."""

    def __init__(self) -> None:
        super().__init__(403, "This needs the operator's token. A reviewer can use the inbox.")


def sign_in_page(next: str, is_wrong_token: bool = False) -> Response:
    """Return the form that asks for a token, and then leads to the path `next`."""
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
    """The checks on a request. `agent` and `dashboard` are FastAPI dependencies.

    `hosts` are the names, besides localhost, that the dashboard may be reached by. `store` has
    the reviewers' tokens.
    """

    agent_token: str
    operator_token: str | None
    hosts: Collection[str]
    store: Store | None
    single_sign_on: SingleSignOn | None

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

    async def dashboard(self, request: Request) -> None:
        """Let a request through only if its user may use the route, and set `current_user`."""
        self._check_host(request)
        self._check_origin(request)
        user = await self._user(request)
        if not (user.is_operator or is_for_reviewers(request.scope["endpoint"])):
            raise OperatorOnlyError
        current_user.set(user)

    async def sign_in(self, request: Request) -> Response:
        """Exchange a token for a cookie, and go on to the page named by `next`.

        The token is in the sign-in form, or in the query of the link that the server prints.
        """
        self._check_host(request)
        self._check_origin(request)
        form = (await read_body(request, _MAX_FORM_BYTES)).decode(errors="replace")
        given = dict(parse_qsl(form if request.method == "POST" else request.url.query))
        # Only a path on this server is followed: a browser reads "//host" and "/\\host" as a site.
        path = given.get("next", "")
        path = path if re.match(r"/(?![/\\])[!-~]*\Z", path) else "/"
        key = session_key(given.get("token", ""))
        if not await self._owner(key):
            return sign_in_page(path, is_wrong_token="token" in given)
        response = RedirectResponse(path, 303)
        is_secure = request.url.scheme == "https"
        response.set_cookie(self._cookie(request), key, httponly=True, secure=is_secure)
        return response

    async def sign_out(self, request: Request) -> Response:
        """Remove this browser's cookie."""
        self._check_origin(request)
        response = RedirectResponse("/login", 303)
        response.delete_cookie(self._cookie(request))
        return response

    async def _user(self, request: Request) -> User:
        """Identify the user by a token, the cookie or the single-sign-on proxy, in that order."""
        if user := await self._owner(session_key(_bearer(request))):
            return user
        if _same(_bearer(request), self.agent_token):
            raise HttpError(403, _SIGN_IN)
        user = await self._owner(request.cookies.get(self._cookie(request), ""))
        if self.single_sign_on and (name := self.single_sign_on.name(request)):
            user = user._replace(name=user.name or name) if user else User(name, can_sign_out=False)
        if not user:
            raise HttpError(401, _SIGN_IN)
        # A browser sends a cookie, ours or the proxy's, even when another site makes the request.
        if request.method != "GET" and "origin" not in request.headers:
            raise HttpError(
                403, "A change made with no token must come from the dashboard's pages."
            )
        return user

    async def _owner(self, key: str) -> User | None:
        """Return whose session key this is. The store is asked each time, to see a revocation."""
        if _same(key, session_key(self.operator_token or "")):
            return User(None, is_operator=True)
        name = key and self.store and await run_in_threadpool(reviewer_of, self.store, key)
        return User(name) if name else None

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
