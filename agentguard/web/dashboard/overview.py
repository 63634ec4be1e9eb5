"""The Overview page: the three things to fix first, and the totals of a period."""

import math
import time
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from agentguard.messages import Json
from agentguard.store import analyses, totals
from agentguard.store.database import Database
from agentguard.triage.issues import fix_first
from agentguard.triage.tally import Tally, worst_first
from agentguard.web.dashboard.issues import analysis_state, ranked_issues, with_examples
from agentguard.web.dashboard.site import Site

Days = Annotated[float | None, Query(ge=0, le=3660)]

_HOUR = 3600
_SHORTEST_HOURS = 12
_MOST_BARS = 28
_SHOWN_GOALS = 8
_OVERALL = ("completion", "settled", "success", "succeeded", "failed")
_NOT_BY_AGENT = ("samples", "tokens", "seconds")


def routes(site: Site) -> APIRouter:
    """Return the routes of the Overview page."""
    router = APIRouter()

    @router.get("/api/overview")
    def data(days: Days = None) -> Json:
        return _overview(site.store.database, days, site.agent)

    @router.get("/")
    def page(days: Days = None) -> Response:
        return site.page("overview.html", **data(days), **analysis_state(site))

    return router


def _overview(database: Database, days: float | None, agent: str | None) -> Json:
    """Add up the last `days`, or all time for 0. None means the last week, unless that is empty."""
    now, (first, last) = time.time(), totals.first_and_last_time(database, agent)
    if days is None:
        days = 7 if last is None or now - last < 7 * 24 * _HOUR else 0
    end = math.floor((now if days else last or now) / _HOUR) + 1
    span = math.ceil(days * 24) if days else end - math.floor((first or now) / _HOUR)
    start = end - max(span, _SHORTEST_HOURS)
    width = math.ceil((end - start) / _MOST_BARS)
    bars = range(start, end, width)
    hours = totals.hourly_totals(database, start, agent)
    periods = [(bar * _HOUR, (bar + width) * _HOUR) for bar in bars]
    counts = totals.count_conversations(database, periods, agent)
    (stored,) = totals.count_conversations(database, [(first or 0, (last or 0) + 1)], agent)
    since = start * _HOUR if days else 0
    issues = ranked_issues(database, since, agent)
    return {
        "days": days,
        "is_empty": last is None,
        "conversations": sum(counts),
        "stored": stored,
        **_rates(hours, agent),
        **_results(database, since, agent),
        "fix_first": with_examples(database, fix_first(issues), since, agent),
        "issue_count": len(issues),
        "series": [
            {
                "time": bar * _HOUR,
                "conversations": count,
                **_rates([row for row in hours if bar <= row["hour"] < bar + width], agent),
            }
            for bar, count in zip(bars, counts, strict=True)
        ],
    }


def _results(database: Database, since: float, agent: str | None) -> Json:
    """Return how the analysed conversations went, overall and for the worst goals."""
    tallies, names = analyses.tallies(database, since, agent), analyses.goal_names(database)
    overall = Tally()
    for tally in tallies.values():
        overall.update(tally)
    figures, worst = overall.figures(), worst_first(tallies)[:_SHOWN_GOALS]
    return {
        **{name: figures[name] for name in _OVERALL},
        "goals": [{"id": id, "name": names.get(id), **tallies[id].figures()} for id in worst],
    }


def _rates(hours: list[Json], agent: str | None) -> Json:
    def total(name: str) -> Any:
        if agent and name in _NOT_BY_AGENT:
            return None
        return sum(row[name] for row in hours)

    def ratio(part: str, whole: str) -> float | None:
        return total(part) / total(whole) if total(whole) and total(part) is not None else None

    return {
        **{name: total(name) for name in ("decisions", "guarded", "escalations", "tokens")},
        "escalation_rate": ratio("escalations", "decisions"),
        "confidence": ratio("confidence", "measured"),
        "tokens_each": ratio("tokens", "decisions"),
        "samples_each": ratio("samples", "decisions"),
        "seconds_each": ratio("seconds", "decisions"),
    }
