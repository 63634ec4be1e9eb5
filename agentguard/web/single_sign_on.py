"""Taking a reviewer's name from the header of a single-sign-on proxy."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Collection

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from agentguard.errors import InputError
from agentguard.reviews.reviewers import checked_name

_PEER = "agentguard.peer"


class SingleSignOn:
    """A proxy that signs people in, and puts each person's name in a header.

    Args:
        header: The header's name, such as "X-Forwarded-Email".
        proxies: The proxy's IP addresses, or networks such as "10.0.3.0/28". The header is
            ignored on a connection from anywhere else.
    """

    def __init__(self, header: str | None, proxies: Collection[str]) -> None:
        if not header or not proxies:
            raise InputError(
                "Give --sso-header and --sso-proxy together: the header is trusted only from the "
                "proxy's address."
            )
        if not re.fullmatch(r"[\w-]+", header, re.ASCII):
            raise InputError(f"--sso-header {header!r} is not a header's name.")
        try:
            self._networks = [ipaddress.ip_network(proxy) for proxy in proxies]
        except ValueError as error:
            raise InputError(f"--sso-proxy takes an IP address or a network: {error}.") from None
        if any(network.prefixlen == 0 for network in self._networks):
            raise InputError("--sso-proxy covers every address, so anyone could claim any name.")
        self._header = header

    def name(self, request: Request) -> str | None:
        """Return the name that the proxy sent, or None if it sent none or is not the sender."""
        values, peer = request.headers.getlist(self._header), request.scope.get(_PEER)
        if not peer or not any(ipaddress.ip_address(peer[0]) in n for n in self._networks):
            return None
        if len(values) > 1:
            raise InputError(f"{self._header} came twice: the proxy must replace the client's.")
        if not any(values):
            return None
        # Starlette reads a header as Latin-1, and proxies send names as UTF-8.
        return checked_name(values[0].encode("latin-1").decode(errors="backslashreplace"))


def remembering_peer(app: ASGIApp) -> ASGIApp:
    """Wrap an application, so that `SingleSignOn` knows which address really connected.

    Uvicorn replaces the client's address with the one in X-Forwarded-For, so this goes outside it.
    """

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        await app({**scope, _PEER: scope.get("client")}, receive, send)

    return wrapped
