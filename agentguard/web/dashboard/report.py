"""The Report page: what the guard stopped, what it missed, and what that cost."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from agentguard.report import Report, build_report
from agentguard.report.summary import duration, likely_misses, money
from agentguard.report.tables import period_of, sections_of
from agentguard.web.dashboard.site import Site


class Period(BaseModel):
    """The query string of the page. With nothing set, or 0 days, the report covers all time."""

    days: int = Field(0, ge=0)
    since: str = ""
    until: str = ""


def routes(site: Site) -> APIRouter:
    """Return the routes of the Report page."""
    router = APIRouter()

    @router.get("/api/report")
    def data(period: Annotated[Period, Query()]) -> Report:
        chosen = period.model_dump(exclude_defaults=True)
        return build_report(site.store, **chosen, agent=site.agent, catch_up=False)

    @router.get("/report")
    def page(period: Annotated[Period, Query()]) -> Response:
        report = data(period)
        return site.page(
            "guard_report.html",
            report=report,
            sections=list(sections_of(report)),
            chosen=period.model_dump(exclude_defaults=True),
            period=period_of(report),
            money=money,
            likely_misses=likely_misses,
            duration=duration,
        )

    return router
