"""What all the pages of the dashboard share."""

from __future__ import annotations

from typing import Any

from fastapi.responses import HTMLResponse

from agentguard.config import Webhook
from agentguard.pages import render
from agentguard.reviews import ReviewQueue
from agentguard.risk.calibration import Calibration
from agentguard.store import Store


class Site:
    """The store that the pages show, and a way to render a page with the menu around it.

    `calibration` is that of the server's own guard, if it has one. `menu` has paths by name.
    """

    def __init__(
        self,
        store: Store,
        calibration: Calibration | None,
        menu: dict[str, str],
        webhook: Webhook | None,
    ) -> None:
        self.store, self.queue, self.calibration = store, ReviewQueue(store, webhook), calibration
        self._menu = menu

    def page(self, template: str, **data: Any) -> HTMLResponse:
        """Render a file of `pages/templates/`, with `data` as its variables."""
        return HTMLResponse(render(template, menu=self._menu, counts=self.queue.counts(), **data))
