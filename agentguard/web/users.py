"""Who is using the dashboard, and which routes are open to reviewers."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

Route = TypeVar("Route", bound=Callable[..., object])


class User(NamedTuple):
    """The sender of a request to the dashboard."""

    name: str | None
    """The name from the sign-in. It is None for the operator's token, which operators share."""
    is_operator: bool = False
    can_sign_out: bool = True
    """False if only the single-sign-on proxy signed the user in, since that needs no cookie."""


current_user: ContextVar[User] = ContextVar("current_user")
"""The user of the request that is being served. `Access.dashboard` sets it."""


def for_reviewers(route: Route) -> Route:
    """Open a route of the dashboard to reviewers. Every route without this is the operator's."""
    route.__dict__["for_reviewers"] = True
    return route


def is_for_reviewers(route: object) -> bool:
    """Return whether a route's function has the `for_reviewers` mark."""
    return hasattr(route, "for_reviewers")
