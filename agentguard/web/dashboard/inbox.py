"""The Inbox page: paused actions that wait for a verdict, and audits that wait for a label."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, StrictBool

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.reviews import Item, ReviewQueue
from agentguard.reviews.reviewers import OPERATOR
from agentguard.web.dashboard.site import Site
from agentguard.web.requests import json_body
from agentguard.web.users import for_reviewers

Shown = Annotated[list[str], Query(default_factory=list, max_length=100)]
"""The ids of the cards that a browser is showing, so that it learns how each of them closed."""

_SHOWN_ITEMS = 30


class Answer(BaseModel):
    """A label if it has `correct`, and otherwise a verdict, whose fields the queue checks."""

    reviewer: str | None = None
    """The name that an operator typed. A name from the sign-in outranks it."""
    correct: StrictBool | None = None
    guard_correct: StrictBool = False
    overwrite: StrictBool = False
    type: Any = None
    index: Any = None
    arguments: Any = None
    message: Any = None
    calls: Any = None


def routes(site: Site) -> APIRouter:
    """Return the routes of the Inbox page."""
    router, queue = APIRouter(), site.queue

    @router.get("/api/reviews")
    @for_reviewers
    def data(audits: bool = False) -> Json:
        items = (queue.audits if audits else queue.pending)(_SHOWN_ITEMS, agent=site.agent)
        return {**queue.counts(agent=site.agent), "items": items}

    @router.get("/inbox")
    @for_reviewers
    def page(shown: Shown, audits: bool = False) -> Response:
        items = data(audits)["items"]
        others = {id: _find(queue, id) for id in set(shown) - {item.id for item in items}}
        closed = {id: item for id, item in others.items() if not (item and _is_open(item, audits))}
        return site.page("inbox.html", items=items, closed=closed, is_audit=audits)

    @router.post("/api/reviews/{id}")
    @for_reviewers
    def decide(id: str, answer: Annotated[Answer, json_body(Answer)]) -> Json:
        reviewer = site.user.name or answer.reviewer or OPERATOR
        if answer.correct is None:
            verdict = answer.model_dump(include={"type", "index", "arguments", "message", "calls"})
            item = queue.decide(id, reviewer=reviewer, **verdict)
        else:
            label = answer.model_dump(include={"correct", "guard_correct", "overwrite"})
            item = queue.label(id, reviewer=reviewer, **label)
        return item.model_dump(mode="json")

    return router


def _find(queue: ReviewQueue, id: str) -> Item | None:
    try:
        return queue.get(id)
    except InputError:  # Its conversation has been deleted.
        return None


def _is_open(item: Item, is_audit: bool) -> bool:
    return item.correct is None if is_audit else item.status == "pending"
