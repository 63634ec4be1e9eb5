"""The agent's side of the queue: handing in a decision, and collecting its verdict once."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, select

from agentguard._internal.flow import Call, Flow
from agentguard.config import Settings
from agentguard.errors import StoreError
from agentguard.models import Prompt
from agentguard.reviews import rows, webhook
from agentguard.reviews.items import Verdict
from agentguard.risk import Decision
from agentguard.store import Store
from agentguard.store.database import upsert
from agentguard.store.schema import reviews
from agentguard.traces import Masker
from agentguard.traces.conversation import as_id, digest
from agentguard.traces.dialects import read_messages

logger = logging.getLogger("agentguard")

_POLL_SECONDS = 0.15
_UNDELIVERED = reviews.c.delivered.is_(False)


def refusal(reason: str) -> Verdict:
    """The fallback, which never runs the action."""
    return Verdict(type="reject", message=reason)


_REFUSALS = {
    "expired": refusal("Nobody reviewed it in time."),
    "voided": refusal("The conversation moved on before it was reviewed."),
}
_DELETED = refusal("Its review was deleted.")
TAKEN = refusal("Its verdict went to another request.")


class Ticket(NamedTuple):
    """A held request's claim on an item. A retry takes it over."""

    decision: Decision
    holder: str
    deadline: float
    attachment: Any = None


class Desk:
    def __init__(self, store: Store, settings: Settings | None = None) -> None:
        self.store, self._settings = store, settings or Settings()
        self._masker = Masker.of(self._settings.redact)

    def submit(
        self,
        decision: Decision,
        prompt: Prompt,
        source: str,
        seconds: float,
        attachment: Any = None,
        **columns: str,
    ) -> Verdict | None:
        """Queue the decision, unless it is there already. Gives a refusal if it cannot be."""
        now, masked = time.time(), self._masker.decision(decision)
        messages = self._masker.messages(read_messages(list(prompt.messages), "user"))
        row = rows.new_row(masked, messages, prompt.tools.definitions, now) | {
            "conversation": masked.conversation_id and as_id(masked.conversation_id),
            "status": "pending",
            "delivered": False,
            "source": source,
            "deadline": now + seconds,
            "user_turns": len(said := rows.user_keys(messages)),
            "history": said[-1] if said else None,
            "waiting": {
                "decision": decision.model_dump(mode="json", exclude={"tree"}),
                "attachment": attachment,
            },
            **columns,
        }
        try:
            with self.store.database.exclusive() as connection:
                if connection.scalar(select(reviews.c.source).filter_by(id=decision.id)):
                    return None
                rows.expire(connection)
                if "request" in columns:  # A twin that was still sampling when this one looked.
                    rows.void(connection, reviews.c.request == columns["request"])
                count = connection.scalar(select(func.count()).where(reviews.c.status == "pending"))
                if (count or 0) >= self._settings.review_limit:
                    logger.warning("The review queue is full, so an action was refused")
                    return refusal("Too many actions are waiting for review.")
                upsert(connection, reviews, [row])
                rows.follow(connection, [decision.id])
        except StoreError as error:
            logger.warning("%s So an action that needed a review was refused.", error)
            return refusal("It could not be put to a reviewer.")
        webhook.announce(self._settings, masked, now + seconds)
        return None

    def hold(
        self, decision: Decision, prompt: Prompt, request: str, attachment: Any
    ) -> Flow[Verdict]:
        """`request` is a digest that only this request and its retries have."""
        seconds = min(self._settings.hold, self._settings.review_deadline)
        ticket = Ticket(decision, _new_holder(), time.time() + seconds)
        columns = {"request": request, "holder": ticket.holder}
        if not prompt.conversation_id:
            columns["history"] = digest(list(prompt.messages))
        refused: Verdict | None = yield Call(
            lambda: self.submit(decision, prompt, rows.HELD, seconds, attachment, **columns)
        )
        return refused or (yield from self.verdict_for(ticket))

    def rejoin(self, prompt: Prompt, request: str) -> Ticket | None:
        """The item that this very request left waiting. A new user message voids its forerunner."""
        users = [at for at, message in enumerate(prompt.messages) if message["role"] == "user"]
        try:
            with self.store.database.transaction() as connection:
                rows.expire(connection)
                if prompt.conversation_id:
                    same = reviews.c.conversation == as_id(self._masker.id(prompt.conversation_id))
                    said = self._masker.messages([dict(prompt.messages[at]) for at in users])
                    rows.void(connection, same & rows.superseded_by(said))
                elif len(users) > 1:
                    # The held request, perhaps an answer or two, and then the new message.
                    before = [list(prompt.messages[: users[-1] - skipped]) for skipped in range(3)]
                    rows.void(connection, reviews.c.history.in_(list(map(digest, before))))
                # One statement, so that it cannot take over an item that has just been delivered.
                update = reviews.update().where(_UNDELIVERED).filter_by(request=request)
                take_over = update.values(holder=_new_holder()).returning(reviews)
                row = connection.execute(take_over).first()
        except StoreError as error:
            logger.warning("%s So a retry cannot be told from a new request.", error)
            return None
        if row is None:
            return None
        decision = Decision.model_validate(row.waiting["decision"])
        return Ticket(decision, row.holder, row.deadline, row.waiting["attachment"])

    def verdict_for(self, ticket: Ticket) -> Flow[Verdict]:
        id, holder = ticket.decision.id, ticket.holder
        verdict: Verdict | None = None
        while True:
            try:
                # Kept, since taking it can succeed though the store's answer is lost.
                verdict = verdict or (yield Call(partial(self.peek, id, holder)))
                if verdict:
                    taken: Verdict = yield Call(
                        partial(self._take, id, verdict, reviews.c.holder == holder)
                    )
                    return taken
            except StoreError:
                if time.time() > ticket.deadline:
                    return _REFUSALS["expired"]
            yield pause()

    def peek(self, id: str, holder: str | None = None) -> Verdict | None:
        """The verdict or the fallback, left in place. None while the item is waiting."""
        names = ("status", "deadline", "holder", "delivered", "waiting", "verdict")
        query = select(*(reviews.c[name] for name in names)).filter_by(id=id)
        with self.store.database.transaction() as connection:
            row = connection.execute(query).first()
            if row and row.status == "pending" and row.deadline < time.time():
                rows.expire(connection)
                row = connection.execute(query).first()
        if row is None:
            return _DELETED
        if holder and row.holder != holder:
            return TAKEN
        if row.status != "decided":
            return _REFUSALS.get(row.status)
        if not row.delivered:
            return Verdict.model_validate(row.waiting["verdict"])
        return Verdict.model_validate(row.verdict) if row.verdict["type"] == "reject" else TAKEN

    def note(self, id: str, verdict: Verdict, correct: bool) -> Verdict | None:
        """Record the application's own verdict. Gives the one that came first, if any.

        Whichever counts is given out once. After that only a rejection is repeated.
        """
        own = {
            "status": "decided",
            "correct": correct,
            "reviewer": "application",
            "decided": time.time(),
        }
        update = reviews.update().filter_by(id=id, status="pending")
        with self.store.database.transaction() as connection:
            rows.expire(connection)
            if connection.execute(update.values(self._closing(verdict) | own)).rowcount:
                return None
        earlier = self.peek(id)
        if earlier is None or earlier is _DELETED:
            return None
        return self._take(id, earlier, _UNDELIVERED)

    def _take(self, id: str, verdict: Verdict, is_ours: ColumnElement[bool]) -> Verdict:
        """Close the item. Gives the verdict, unless another caller or the deadline came first."""
        update = reviews.update().where(is_ours).filter_by(id=id, status="decided")
        with self.store.database.transaction() as connection:
            is_taken = connection.execute(update.values(self._closing(verdict))).rowcount
        if is_taken or verdict.type == "reject":
            return verdict
        latest = self.peek(id)
        return latest if latest and latest.type == "reject" else TAKEN

    def _closing(self, verdict: Verdict) -> dict[str, Any]:
        return rows.CLOSED | {"verdict": self._masker.value(verdict.model_dump())}


def pause() -> Call:
    return Call(lambda: time.sleep(_POLL_SECONDS), lambda: asyncio.sleep(_POLL_SECONDS))


def _new_holder() -> str:
    return os.urandom(8).hex()
