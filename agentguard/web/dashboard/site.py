"""What all the pages of the dashboard share."""

from __future__ import annotations

from contextvars import ContextVar
from functools import partial
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute

from agentguard.config import Webhook
from agentguard.pages import link, render
from agentguard.reviews import ReviewQueue
from agentguard.risk.calibration import Calibration
from agentguard.store import Store, agents
from agentguard.traces.conversation import MAX_ID_LENGTH
from agentguard.web.analysis_job import AnalysisJob
from agentguard.web.users import User, current_user, is_for_reviewers

_NOT_FILTERS = ("agent", "page", "shown")
"""The parts of a page's query that are dropped when the user chooses another agent."""


class _Visit(NamedTuple):
    request: Request
    agent: str | None


_visit: ContextVar[_Visit] = ContextVar("visit")


async def choose_agent(
    request: Request, agent: Annotated[str, Query(max_length=MAX_ID_LENGTH)] = ""
) -> None:
    """A dependency of every route, which reads `?agent=` for `Site.agent`."""
    _visit.set(_Visit(request, agent or None))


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
        self.job = AnalysisJob(store)
        self._operators_menu: dict[str, str] = {}
        self._reviewers_menu: dict[str, str] = {}

    @property
    def user(self) -> User:
        """The user of the request that is being served."""
        return current_user.get()

    @property
    def agent(self) -> str | None:
        """The agent that the request is narrowed to, or None for all. Pass it to every query."""
        return _visit.get().agent

    def add_to_menu(self, name: str, path: str, router: APIRouter) -> None:
        """List a page in the menu. Reviewers see it only if its route in `router` admits them."""
        self._operators_menu[name] = path
        routes = (r for r in router.routes if isinstance(r, APIRoute) and r.path == path)
        if any(is_for_reviewers(route.endpoint) for route in routes):
            self._reviewers_menu[name] = path

    def page(self, template: str, **data: Any) -> HTMLResponse:
        """Render a file of `pages/templates/`, with `data` as its variables."""
        menu = self._operators_menu if self.user.is_operator else self._reviewers_menu
        request = _visit.get().request
        # From a page below a list, such as one conversation, choosing an agent leads to the list.
        section = "/" + request.url.path.split("/")[1]
        filters = request.query_params.multi_items()
        shared = {
            "menu": menu,
            "user": self.user,
            # This name has no password. Even so, only operators need to know where the store is.
            "store_name": self.store.database.name if self.user.is_operator else "PATH_OR_URL",
            "address": str(request.base_url).removesuffix("/"),
            "counts": self.queue.counts(agent=self.agent),
            "link": partial(link, agent=self.agent),
            "chosen_agent": self.agent,
            "agent_names": agents.names(self.store.database),
            "chooser_path": section if section in menu.values() else "/",
            "chooser_filters": [pair for pair in filters if pair[0] not in _NOT_FILTERS],
        }
        return HTMLResponse(render(template, **shared | data))
