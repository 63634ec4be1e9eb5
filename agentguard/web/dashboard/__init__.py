"""The dashboard: one module for each page, with the JSON API that gives the same data.

To add a page, copy the smallest one, `decided.py`:

1. Write a module here whose `routes(site)` returns the page's routes. Its queries go in `store/`.
2. Write its template in `pages/templates/`, extending `base.html`.
3. Add a line to `PAGES` below. The page is then in the menu.
4. Remove the copied `@for_reviewers` marks, unless reviewers may see the page. A route without
   the mark needs the operator's token.

Narrow each query to `site.agent`, the agent chosen in the menu. Write each link in a template as
`link(path)`, which keeps that choice.
"""

from __future__ import annotations

from fastapi import APIRouter, Depends

from agentguard.config import Webhook
from agentguard.risk.calibration import Calibration
from agentguard.store import Store
from agentguard.web.dashboard import (
    calibration,
    conversations,
    decided,
    goals,
    inbox,
    issues,
    overview,
    report,
    settings,
)
from agentguard.web.dashboard.site import Site, choose_agent

PAGES = [
    ("Overview", "/", overview.routes),
    ("Issues", "/issues", issues.routes),
    ("Inbox", "/inbox", inbox.routes),
    ("Decided", "/decided", decided.routes),
    ("Conversations", "/conversations", conversations.routes),
    ("Goals", "/goals", goals.routes),
    ("Report", "/report", report.routes),
    ("Calibration", "/calibration", calibration.routes),
    ("Settings", "/settings", settings.routes),
]
"""Each page's name in the menu, its path, and the function that makes its routes."""


def routes(
    store: Store, served_calibration: Calibration | None, webhook: Webhook | None = None
) -> APIRouter:
    """Return the routes of every page. `served_calibration` is that of the server's own guard."""
    site = Site(store, served_calibration, webhook=webhook)
    router = APIRouter(dependencies=[Depends(choose_agent)])
    for name, path, page_routes in PAGES:
        router.include_router(own := page_routes(site))
        site.add_to_menu(name, path, own)
    return router
