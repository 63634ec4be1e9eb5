"""What all the pages of the dashboard share."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute

from agentguard.config import Webhook
from agentguard.pages import render
from agentguard.reviews import ReviewQueue
from agentguard.risk.calibration import Calibration
from agentguard.store import Store
from agentguard.web.users import User, current_user, is_for_reviewers


class Site:
    """The store that the pages show, and a way to render a page with the menu around it.

    `calibration` is that of the server's own guard, if it has one.
    """

    def __init__(
        self,
        store: Store,
        calibration: Calibration | None,
        webhook: Webhook | None,
    ) -> None:
        self.store, self.queue, self.calibration = store, ReviewQueue(store, webhook), calibration
        self._operators_menu: dict[str, str] = {}
        self._reviewers_menu: dict[str, str] = {}

    @property
    def user(self) -> User:
        """The user of the request that is being served."""
        return current_user.get()

    def add_to_menu(self, name: str, path: str, router: APIRouter) -> None:
        """List a page in the menu. Reviewers see it only if its route in `router` admits them."""
        self._operators_menu[name] = path
        routes = (r for r in router.routes if isinstance(r, APIRoute) and r.path == path)
        if any(is_for_reviewers(route.endpoint) for route in routes):
            self._reviewers_menu[name] = path

    def page(self, template: str, **data: Any) -> HTMLResponse:
        """Render a file of `pages/templates/`, with `data` as its variables."""
        menu = self._operators_menu if self.user.is_operator else self._reviewers_menu
        shared = {"menu": menu, "user": self.user, "counts": self.queue.counts()}
        return HTMLResponse(render(template, **shared | data))
