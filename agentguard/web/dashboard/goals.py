"""The Goals page: what users wanted, and renaming and merging goals."""

from collections.abc import Mapping
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import BaseModel, StrictInt, StringConstraints

from agentguard.messages import Json
from agentguard.store import Store, agents, analyses, conversations
from agentguard.store.database import Database
from agentguard.triage.tally import Tally, worst_first
from agentguard.web.dashboard.issues import analysis_state
from agentguard.web.dashboard.site import Site
from agentguard.web.requests import json_body

GoalName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


class GoalChange(BaseModel):
    """A goal's new name, or the id of the goal to merge it into."""

    name: GoalName | None = None
    merge_into: StrictInt | None = None


def routes(site: Site) -> APIRouter:
    """Return the routes of the Goals page."""
    router = APIRouter()

    @router.get("/api/goals")
    def data() -> Json:
        return {**_goal_table(site.store, site.agent), **analysis_state(site)}

    @router.get("/goals")
    def page() -> Response:
        return site.page("goals.html", **data())

    @router.post("/api/goals/{id}")
    def change_goal(id: int, change: Annotated[GoalChange, json_body(GoalChange)]) -> Json:
        if change.name is not None:
            analyses.rename_goal(site.store.database, id, change.name)
        if change.merge_into is not None:
            analyses.merge_goal(site.store.database, id, change.merge_into)
        return {}

    return router


def goal_rates(database: Database, since: float, agent: str | None) -> list[Json]:
    """Return each goal's `Tally.figures` from the time `since` on, the worst goal first."""
    return _ranked(analyses.tallies(database, since, agent), analyses.goal_names(database))


def _ranked(tallies: Mapping[int, Tally], names: Mapping[int, str]) -> list[Json]:
    ranked = (id for id in worst_first(tallies) if id in names)
    return [{"id": id, "name": names[id], **tallies[id].figures()} for id in ranked]


def _topics(goals: list[Json], tallies: Mapping[int, Tally]) -> list[Json]:
    """Return each topic's figures and the ids of its goals, ranked as goals are."""
    members: dict[str, list[int]] = {}
    for goal in goals:
        if goal["topic"]:
            members.setdefault(goal["topic"], []).append(goal["id"])
    names = {ids[0]: name for name, ids in members.items()}
    joined = {id: Tally() for id in names}
    for ids in members.values():
        for id in ids:
            joined[ids[0]].update(tallies[id])
    return [topic | {"goals": members[topic["name"]]} for topic in _ranked(joined, names)]


def _goal_table(store: Store, agent: str | None) -> Json:
    """Join today's counts to what only the last analysis measured, such as places on the map."""
    analysis = store.document("analysis") or {"goals": [], "created": None, "notes": []}
    measured = {goal["id"]: goal for goal in analysis["goals"]}
    rows = {row["id"]: row for row in analyses.goal_rows(store.database)}
    for row in rows.values():
        if (absorbed := measured.get(row["id"])) and (target := measured.get(row["merged_into"])):
            target["escalations"] += absorbed["escalations"]
            target["confidence"] = None  # The mean over both goals needs another analysis.
    example_ids = [id for goal in measured.values() for id in goal["example_ids"]]
    own_examples = agents.own_ids(store.database, example_ids, agent)
    openings = conversations.openings(store.database, own_examples)
    tallies = analyses.tallies(store.database, 0, agent)
    listed = _ranked(tallies, analyses.goal_names(store.database))
    for goal in listed:
        goal["topic"] = rows[goal["id"]]["shape"].get("topic")
        goal["absorbed"] = [id for id, row in rows.items() if row["merged_into"] == goal["id"]]
        own = measured.get(goal["id"], {})
        goal |= {name: own.get(name) for name in ("x", "y", "confidence", "escalations", "is_new")}
        if agent:  # The analysis measured these over every agent's conversations.
            goal |= {"confidence": None, "escalations": None}
        examples = (id for id in own.get("example_ids", ()) if id in openings)
        goal["examples"] = [{"id": id, "opening": openings[id]} for id in examples]
    return {
        "analysed": analysis["created"],
        "notes": analysis["notes"],
        "goals": listed,
        "topics": _topics(listed, tallies),
    }
