"""The Issues pages: the agent's recurring problems, and starting the analysis that finds them."""

import math
import time
from typing import Annotated

from fastapi import APIRouter, Query, Response

from agentguard.messages import Json
from agentguard.store import analyses, conversations, issues
from agentguard.store.database import Database
from agentguard.triage.issues import EXAMPLES, Issue, rank_issues
from agentguard.web.dashboard.site import Site
from agentguard.web.requests import HttpError

Days = Annotated[float, Query(ge=0, le=3660)]
Page = Annotated[int, Query(ge=0, le=1_000_000)]

_PAGE_SIZE = 50
_HOUR = 3600


def routes(site: Site) -> APIRouter:
    """Return the routes of the list of issues, of each issue's page, and of the analysis."""
    router, database = APIRouter(), site.store.database

    @router.get("/api/issues")
    def list_data(days: Days = 0) -> Json:
        since = start_of(days)
        listed = ranked_issues(database, since, site.agent)
        return {"days": days, "issues": with_examples(database, listed, since, site.agent)}

    @router.get("/issues")
    def list_page(days: Days = 0) -> Response:
        return site.page("issues.html", **list_data(days), **analysis_state(site))

    @router.get("/api/issues/{id}")
    def one_data(id: str, days: Days = 0, page: Page = 0) -> Json:
        since = start_of(days)
        listed = ranked_issues(database, since, site.agent)
        if not (issue := next((issue for issue in listed if issue.id == id), None)):
            raise HttpError(404, "The last analysis found no such issue in this period.")
        shown = issues.examples_of(database, id, since, site.agent, _PAGE_SIZE, page * _PAGE_SIZE)
        openings = conversations.openings(database, (example.conversation for example in shown))
        rows = [e.model_dump() | {"opening": openings.get(e.conversation, "")} for e in shown]
        has_more = (page + 1) * _PAGE_SIZE < issue.conversations
        return {"days": days, "issue": issue, "conversations": rows, "has_more": has_more}

    @router.get("/issues/{id}")
    def one_page(id: str, days: Days = 0, page: Page = 0) -> Response:
        return site.page("issue.html", page=page, **one_data(id, days, page))

    @router.post("/api/analysis")
    def start_analysis(include_recent: bool = False) -> Json:
        return site.job.start(include_recent)

    return router


def start_of(days: float) -> float:
    """Return when the last `days` began, in whole hours as the Overview counts. 0 is all time."""
    return (time.time() // _HOUR + 1 - math.ceil(days * 24)) * _HOUR if days else 0


def ranked_issues(database: Database, since: float, agent: str | None) -> list[Issue]:
    """Return the last analysis's issues from the time `since` on, with today's outcomes."""
    if not (patterns := issues.patterns(database)):
        return []
    cells, timeline = issues.issue_cells(database, since, agent)
    return rank_issues(patterns, cells, timeline, analyses.goal_names(database))


def with_examples(
    database: Database, listed: list[Issue], since: float, agent: str | None
) -> list[Issue]:
    """Give each issue its three clearest examples, and return the issues."""
    for issue in listed:
        issue.examples = issues.examples_of(database, issue.id, since, agent, EXAMPLES)
    return listed


def analysis_state(site: Site) -> Json:
    """Return what the macro `analysis_button` shows: the job, and when the last analysis ran."""
    summary = site.store.document("analysis") or {}
    ongoing = analyses.count_ongoing(site.store.database)
    return {
        "job": site.job.state,
        "analysed": summary.get("created"),
        "has_issues": summary.get("version", 1) > 1,  # The first version did not look for any.
        "ongoing": ongoing,
    }
