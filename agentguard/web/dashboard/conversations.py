"""The Conversations pages: the list, and one conversation with all that is known about it."""

import json
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field, StrictBool

from agentguard.messages import Json
from agentguard.reviews import Item, ReviewQueue
from agentguard.store import Store, agents, analyses, conversations, listing, outcomes, search
from agentguard.web.dashboard.site import Site
from agentguard.web.requests import HttpError, json_body
from agentguard.web.users import for_reviewers

_PAGE_SIZE = 50
_LONGEST_SEARCH = 200


class Filters(BaseModel):
    """The query string of the list. A form sends an empty string for a filter that is not set."""

    q: str = ""
    said_by: Literal["", "user"] = ""
    goal: str = Field("", pattern=r"^[0-9]{0,9}$")
    status: str = ""
    outcome: Literal["", "failed", "fine"] = ""
    escalated: bool = False
    page: int = Field(0, ge=0, le=1_000_000)

    def for_store(self, agent: str | None) -> listing.Filter:
        """Return the same filters in the form that the store takes."""
        words = self.q.strip()[:_LONGEST_SEARCH]
        return listing.Filter(
            query=search.Query(words, by_user=bool(self.said_by)) if words else None,
            goal=int(self.goal) if self.goal else None,
            status=self.status,
            success=self.outcome == "fine" if self.outcome else None,
            escalated=self.escalated,
            agent=agent,
        )


class Mark(BaseModel):
    """Whether a conversation went well. None takes an earlier mark back."""

    success: StrictBool | None


def routes(site: Site) -> APIRouter:
    """Return the routes of the list of conversations and of each conversation's page."""
    router, database = APIRouter(), site.store.database

    def listed(filters: Filters) -> Json:
        offset, wanted = filters.page * _PAGE_SIZE, filters.for_store(site.agent)
        found, total = listing.list_conversations(database, wanted, offset, _PAGE_SIZE)
        return {
            "goals": analyses.goal_names(database),
            "total": total,
            "has_more": total > offset + _PAGE_SIZE,
            "conversations": found,
        }

    @router.get("/api/conversations")
    def list_data(filters: Annotated[Filters, Query()]) -> Response:
        return _json_response(listed(filters))

    @router.get("/conversations")
    def list_page(filters: Annotated[Filters, Query()]) -> Response:
        chosen = filters.model_dump(exclude={"page"}, exclude_defaults=True)
        return site.page("conversations.html", filters=chosen, page=filters.page, **listed(filters))

    @router.post("/api/conversations/{id:path}")
    def mark(id: str, given: Annotated[Mark, json_body(Mark)]) -> Json:
        site.store.mark(id, given.success)
        return given.model_dump()

    def permitted_details(id: str) -> Json:
        if not (site.user.is_operator or site.queue.of_conversation(id)):
            raise HttpError(
                403, "A reviewer can read only conversations with an escalation or audit."
            )
        return details(site.store, id, site.agent)

    @router.get("/api/conversations/{id:path}")
    @for_reviewers
    def one_data(id: str) -> Response:
        return _json_response(permitted_details(id))

    @router.get("/conversations/{id:path}")
    @for_reviewers
    def one_page(id: str) -> Response:
        return site.page("conversation.html", **permitted_details(id))

    return router


def _json_response(data: Json) -> Response:
    # FastAPI's encoder fails on half of a surrogate pair, which a message can hold.
    return Response(json.dumps(data, default=_as_json), media_type="application/json")


def _as_json(record: BaseModel) -> Json:
    repeated = {"decision", "messages", "tools"} if isinstance(record, Item) else set()
    return record.model_dump(mode="json", exclude=repeated)


def details(store: Store, id: str, agent: str | None = None) -> Json:
    """Return a conversation, what the analysis found about it, and its decisions and reviews."""
    if not (found := conversations.read_one(store.database, id)):
        raise HttpError(404, f"There is no conversation {id!r:.80}.")
    conversation, places = found.conversation, found.places()
    if not agents.own_ids(store.database, [conversation.id], agent):
        raise HttpError(404, f"The agent {agent!r} has no conversation {id!r:.80}.")
    reviews = {item.id: item for item in ReviewQueue(store).of_conversation(conversation.id)}
    if finding := analyses.finding_of(store.database, conversation.id):
        is_waiting = any(item.status == "pending" for item in reviews.values())
        finding["status"] = listing.current_status(finding["status"], is_waiting)
        finding["name"] = analyses.goal_names(store.database).get(finding["goal"])
    steps = [
        {
            "place": places.get(decision.id, len(conversation.messages) - 1),
            "decision": decision,
            "review": reviews.get(decision.id),
        }
        for decision in store.decisions(conversation.id, agent=agent)
    ]
    with store.database.transaction() as connection:
        marked = outcomes.given_outcomes(connection, [conversation.id])
        known = outcomes.known_outcomes(connection, [conversation.id])
    return {
        "conversation": conversation.to_json(),
        "started": conversation.started,
        "ended": conversation.ended,
        "times": found.times(),
        "marked": marked.get(conversation.id),
        "success": known.get(conversation.id),
        "finding": finding,
        "steps": steps,
    }
