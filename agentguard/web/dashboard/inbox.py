"""The Inbox page: paused actions that wait for a verdict, and audits that wait for a label."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response

from agentguard.messages import Json
from agentguard.web.dashboard.site import Site
from agentguard.web.requests import read_json

_SHOWN_ITEMS = 30


def routes(site: Site) -> APIRouter:
    """Return the routes of the Inbox page."""
    router, queue = APIRouter(), site.queue

    @router.get("/api/reviews")
    def data(audits: bool = False) -> Json:
        items = queue.audits(_SHOWN_ITEMS) if audits else queue.pending(_SHOWN_ITEMS)
        return {**queue.counts(), "items": items}

    @router.get("/inbox")
    def page(audits: bool = False) -> Response:
        return site.page("inbox.html", items=data(audits)["items"], is_audit=audits)

    @router.post("/api/reviews/{id}")
    def decide(id: str, body: Annotated[Json, Depends(read_json)]) -> Json:
        reviewer = str(body.get("reviewer") or "operator")
        if isinstance(body.get("correct"), bool):
            item = queue.label(id, body["correct"], reviewer=reviewer)
        else:
            details = {name: body.get(name) for name in ("index", "arguments", "message")}
            item = queue.decide(id, str(body.get("type")), reviewer=reviewer, **details)
        return item.model_dump(mode="json")

    return router
