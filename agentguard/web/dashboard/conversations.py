"""The Conversations pages: the list, and one conversation with all that is known about it."""

import json
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from agentguard.messages import Json
from agentguard.reviews import Item, ReviewQueue
from agentguard.store import Store, agents, analyses, conversations
from agentguard.web.dashboard.site import Site
from agentguard.web.requests import HttpError
from agentguard.web.users import for_reviewers

_PAGE_SIZE = 50
_LONGEST_SEARCH = 200


class Filters(BaseModel):
    """The query string of the list. A form sends an empty string for a filter that is not set."""

    q: str = ""
    goal: str = Field("", pattern=r"^[0-9]{0,9}$")
    status: str = ""
    escalated: bool = False
    page: int = Field(0, ge=0, le=1_000_000)


def routes(site: Site) -> APIRouter:
    """Return the routes of the list of conversations and of each conversation's page."""
    router, database = APIRouter(), site.store.database

    @router.get("/api/conversations")
    def list_data(filters: Annotated[Filters, Query()]) -> Json:
        found = conversations.search(
            database,
            words=filters.q[:_LONGEST_SEARCH],
            goal=int(filters.goal or 0),
            status=filters.status,
            escalated=filters.escalated,
            agent=site.agent,
            offset=filters.page * _PAGE_SIZE,
            limit=_PAGE_SIZE + 1,
        )
        return {
            "goals": analyses.goal_names(database),
            "has_more": len(found) > _PAGE_SIZE,
            "conversations": found[:_PAGE_SIZE],
        }

    @router.get("/conversations")
    def list_page(filters: Annotated[Filters, Query()]) -> Response:
        chosen = filters.model_dump(exclude={"page"}, exclude_defaults=True)
        data = list_data(filters)
        return site.page("conversations.html", filters=chosen, page=filters.page, **data)

    def permitted_details(id: str) -> Json:
        if not (site.user.is_operator or site.queue.of_conversation(id)):
            raise HttpError(
                403, "A reviewer can read only conversations with an escalation or audit."
            )
        return details(site.store, id, site.agent)

    @router.get("/api/conversations/{id:path}")
    @for_reviewers
    def one_data(id: str) -> Response:
        # FastAPI's encoder fails on half of a surrogate pair, which a message can hold.
        body = json.dumps(permitted_details(id), default=_as_json)
        return Response(body, media_type="application/json")

    @router.get("/conversations/{id:path}")
    @for_reviewers
    def one_page(id: str) -> Response:
        return site.page("conversation.html", **permitted_details(id))

    return router


def _as_json(record: BaseModel) -> Json:
    repeated = {"decision", "messages", "tools"} if isinstance(record, Item) else set()
    return record.model_dump(mode="json", exclude=repeated)


def details(store: Store, id: str, agent: str | None = None) -> Json:
    """Return a conversation, what the analysis found about it, and its decisions and reviews."""
    if not (found := conversations.read_with_places(store.database, id)):
        raise HttpError(404, f"There is no conversation {id!r:.80}.")
    conversation, places = found
    if not agents.own_ids(store.database, [conversation.id], agent):
        raise HttpError(404, f"The agent {agent!r} has no conversation {id!r:.80}.")
    if finding := analyses.finding_of(store.database, conversation.id):
        finding["name"] = analyses.goal_names(store.database).get(finding["goal"])
    reviews = {item.id: item for item in ReviewQueue(store).of_conversation(conversation.id)}
    steps = [
        {
            "place": places.get(decision.id, len(conversation.messages) - 1),
            "decision": decision,
            "review": reviews.get(decision.id),
        }
        for decision in store.decisions(conversation.id, agent=agent)
    ]
    return {"conversation": conversation.to_json(), "finding": finding, "steps": steps}
