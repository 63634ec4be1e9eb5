"""The Settings page: an agent's live settings, the backtest of a change, and the history.

The page's forms only ask for a preview. The preview's one button then saves exactly what was
tested, through the JSON API.
"""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field
from pydantic_core import from_json

from agentguard.backtest.change import Preview, SettingsHistory
from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.store.calibrations import latest_calibration
from agentguard.store.settings import Version, agents
from agentguard.web.dashboard.site import Site
from agentguard.web.requests import json_body

_SHOWN_VERSIONS = 50


class Asked(BaseModel):
    """The query string of the page: the agent, and perhaps one change to test.

    A change is `name` with `value`, `tool` with `value`, a `rule` with its fields, `unset` or
    `rollback`. The calibration "latest" is the one that `agentguard calibrate` last made.
    """

    agent: str | None = None
    name: str = ""
    tool: str = ""
    value: str = ""
    rule: str = ""
    tools: str = ""
    require: str = ""
    message: str = ""
    effect: str = "retry"
    unset: str = ""
    rollback: int | None = None


class Proposal(BaseModel):
    """Everything that a new version would override."""

    agent: str | None = None
    overrides: dict[str, Any]


class Change(Proposal):
    """A proposal to save. `based_on` is the newest version that its author has seen."""

    based_on: int
    author: str = Field("", max_length=200)
    note: str = Field("", max_length=1000)


def routes(site: Site) -> APIRouter:
    """Return the routes of the Settings page."""
    router = APIRouter()

    @router.get("/api/settings")
    def data(agent: str | None = None) -> Json:
        known = agents(site.store.database)
        history = SettingsHistory(site.store, (agent or next(iter(known), None)) or None)
        versions = history.versions(_SHOWN_VERSIONS)
        overrides = history.changed({})
        return history.status() | {"agents": known, "versions": versions, "overrides": overrides}

    @router.post("/api/settings/preview")
    def preview(proposal: Annotated[Proposal, json_body(Proposal)]) -> Preview:
        return SettingsHistory.followed(site.store, proposal.agent).preview(proposal.overrides)

    @router.post("/api/settings")
    def save(change: Annotated[Change, json_body(Change)]) -> Version:
        history = SettingsHistory.followed(site.store, change.agent)
        author = site.user.name or change.author
        return history.save(change.overrides, change.based_on, author, change.note)

    @router.get("/settings")
    def page(asked: Annotated[Asked, Query()]) -> Response:
        shown, tested, problem = data(asked.agent), None, None
        history = SettingsHistory(site.store, shown["agent"])
        try:
            if (overrides := _overrides(history, asked)) is not None:
                tested = history.preview(overrides)
        except InputError as error:
            problem = str(error)
        return site.page("settings.html", asked=asked, preview=tested, problem=problem, **shown)

    return router


def _overrides(history: SettingsHistory, asked: Asked) -> Json | None:
    """Return the overrides that a form asks to test, or None if no form was sent."""
    if asked.rollback is not None:
        return history.overrides_of(asked.rollback)
    if asked.unset:
        return history.changed({}, {asked.unset} & history.changed({}).keys())
    if asked.rule:
        rule = asked.model_dump(include={"require", "message", "effect"})
        return history.changed({f"rules.{asked.rule}": rule | {"tools": _names(asked.tools)}})
    if not (name := f"per_tool.{asked.tool.strip()}" if asked.tool else asked.name):
        return None
    value: Any = asked.value.strip()
    if name in ("read_only", "repeatable"):
        value = _names(value)
    elif (name, value) == ("calibration", "latest"):
        if not (latest := latest_calibration(history.store, history.agent)):
            raise InputError("The store has no calibration yet: run agentguard calibrate.")
        value = latest.model_dump(mode="json")
    else:
        with suppress(ValueError):
            value = from_json(value)
    return history.changed({name: value})


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()
