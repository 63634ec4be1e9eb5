"""The Decided page: the latest verdicts and labels, and how each item ended."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from agentguard.messages import Json
from agentguard.web.dashboard.site import Site
from agentguard.web.users import for_reviewers

_PAGE_SIZE = 50


class Filters(BaseModel):
    """The query string of the page. A form sends an empty string for a filter that is not set."""

    reviewer: str = ""
    outcome: Literal["", "ran", "did not run", "unknown"] = ""
    page: int = Field(0, ge=0, le=1_000_000)


def routes(site: Site) -> APIRouter:
    """Return the routes of the Decided page."""
    router = APIRouter()

    @router.get("/api/decided")
    @for_reviewers
    def data(filters: Annotated[Filters, Query()]) -> Json:
        wanted: Json = {
            "reviewer": filters.reviewer.strip(),
            "outcome": filters.outcome,
            "agent": site.agent,
        }
        offset, total = filters.page * _PAGE_SIZE, site.queue.count_closed(**wanted)
        items = site.queue.closed(_PAGE_SIZE, offset=offset, **wanted)
        return {"items": items, "total": total, "has_more": total > offset + _PAGE_SIZE}

    @router.get("/decided")
    @for_reviewers
    def page(filters: Annotated[Filters, Query()]) -> Response:
        chosen = filters.model_dump(exclude={"page"}, exclude_defaults=True)
        return site.page("decided.html", filters=chosen, page=filters.page, **data(filters))

    return router
