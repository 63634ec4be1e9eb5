"""The agent's side of the queue: handing in a decision, and collecting its verdict once."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from typing import Any, NamedTuple

from sqlalchemy import func, select

from agentguard.errors import StoreError
from agentguard.escalation import Decision
from agentguard.flow import Call, Flow
from agentguard.models import Prompt
from agentguard.reviews import rows, webhook
from agentguard.reviews.items import Verdict
from agentguard.settings import Settings
from agentguard.store import Store
from agentguard.store.database import upsert
from agentguard.store.schema import reviews
from agentguard.traces import Masker
from agentguard.traces.conversation import as_id, digest
from agentguard.traces.dialects import read_messages

logger = logging.getLogger("agentguard")

_POLL_SECONDS = 0.15
_LEASE_SECONDS = 60
_UNDELIVERED = reviews.c.delivered.is_(False)


def refusal(reason: str) -> Verdict:
    """The fallback, which never runs the action."""
    return Verdict(type="reject", message=reason)


_REFUSALS = {
    "expired": refusal("Nobody reviewed it in time."),
    "voided": refusal("The conversation moved on before it was reviewed."),
}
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
        self, decision: Decision, prompt: Prompt, source: str, seconds: float, **more: Any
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
                "attachment": more.pop("attachment", None),
            },
            **more,
        }
        try:
            with self.store.database.exclusive() as connection:
                if connection.scalar(select(reviews.c.source).filter_by(id=decision.id)):
                    return None
                rows.expire(connection)
                count = connection.scalar(select(func.count()).where(reviews.c.status == "pending"))
                if (count or 0) >= self._settings.review_limit:
                    logger.warning("The review queue is full, so an action was refused")
                    return refusal("Too many actions are waiting for review.")
                upsert(connection, reviews, [row])
        except StoreError as error:
            logger.warning("%s So an action that needed a review was refused.", error)
            return refusal("It could not be put to a reviewer.")
        webhook.announce(self._settings, masked, now + seconds)
        return None

    def hold(self, decision: Decision, prompt: Prompt, attachment: Any) -> Flow[Verdict]:
        seconds = min(self._settings.hold, self._settings.review_deadline)
        ticket = Ticket(decision, os.urandom(8).hex(), time.time() + seconds)
        keys = {"request": _request_key(prompt)}
        if not prompt.conversation_id:
            keys["history"] = digest(list(prompt.messages))
        refused: Verdict | None = yield Call(
            lambda: self.submit(
                decision,
                prompt,
                rows.HELD,
                seconds,
                holder=ticket.holder,
                attachment=attachment,
                **keys,
            )
        )
        return refused or (yield from self.verdict_for(ticket))

    def rejoin(self, prompt: Prompt) -> Ticket | None:
        """The item that this very request left waiting. A new user message voids its forerunner."""
        users = [at for at, message in enumerate(prompt.messages) if message["role"] == "user"]
        key, holder = _request_key(prompt), os.urandom(8).hex()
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
                found = _UNDELIVERED & (reviews.c.request == key)
                row = connection.execute(select(reviews).where(found)).first()
                if row is None:
                    return None
                connection.execute(reviews.update().filter_by(id=row.id).values(holder=holder))
        except StoreError as error:
            logger.warning("%s So a retry cannot be told from a new request.", error)
            return None
        decision = Decision.model_validate(row.waiting["decision"])
        return Ticket(decision, holder, row.deadline, row.waiting["attachment"])

    def verdict_for(self, ticket: Ticket) -> Flow[Verdict]:
        while True:
            try:
                verdict: Verdict | None = yield Call(
                    lambda: self.collect(ticket.decision.id, ticket.holder)
                )
            except StoreError:
                verdict = _REFUSALS["expired"] if time.time() > ticket.deadline else None
            if verdict:
                return verdict
            yield pause()

    def peek(self, id: str) -> Verdict | None:
        """The verdict or the fallback, left in place. None while the item is waiting."""
        return self._verdict_in(self._row(id))

    def claim(self, id: str) -> bool:
        """Whether this caller, and no other, is the one to act on the item. A claim lapses."""
        now = time.time()
        is_free = reviews.c.holder.is_(None) | (reviews.c.holder < f"{now - _LEASE_SECONDS:020.3f}")
        claim = reviews.update().filter_by(id=id).where(is_free).values(holder=f"{now:020.3f}")
        with self.store.database.transaction() as connection:
            return connection.execute(claim).rowcount == 1 or self._row(id) is None

    def release(self, id: str) -> None:
        with self.store.database.transaction() as connection:
            connection.execute(reviews.update().filter_by(id=id).values(holder=None))

    def collect(self, id: str, holder: str | None = None) -> Verdict | None:
        """Take the verdict, which closes the item. An approval can be taken only once."""
        row = self._row(id)
        if holder and row is not None and row.holder != holder:
            return TAKEN
        verdict = self._verdict_in(row)
        if verdict is None or row is None or row.delivered:
            return verdict
        closed = rows.CLOSED | {"verdict": self._masker.value(verdict.model_dump())}
        update = reviews.update().where(_UNDELIVERED).filter_by(id=id, holder=row.holder)
        with self.store.database.transaction() as connection:
            return verdict if connection.execute(update.values(closed)).rowcount else TAKEN

    def note(self, id: str, verdict: Verdict, correct: bool) -> Verdict | None:
        """Record the application's own verdict. Gives the one that came first, if any."""
        own = {
            "status": "decided",
            "verdict": self._masker.value(verdict.model_dump()),
            "correct": correct,
            "reviewer": "application",
            "decided": time.time(),
        }
        with self.store.database.transaction() as connection:
            rows.expire(connection)
            update = reviews.update().filter_by(id=id, status="pending").values(rows.CLOSED | own)
            if connection.execute(update).rowcount:
                return None
        if (row := self._row(id)) is None:
            return None
        was_delivered = row.delivered and row.status == "decided"
        # The graph's step can run again, after a failure or a second pause.
        is_replay = was_delivered and row.verdict == own["verdict"]
        return None if is_replay else self.collect(id)

    def _row(self, id: str) -> Any:
        names = ("status", "deadline", "holder", "delivered", "waiting", "verdict", "reviewer")
        query = select(*(reviews.c[name] for name in names)).filter_by(id=id)
        with self.store.database.transaction() as connection:
            row = connection.execute(query).first()
            if row and row.status == "pending" and row.deadline < time.time():
                rows.expire(connection)
                return connection.execute(query).first()
        return row

    @staticmethod
    def _verdict_in(row: Any) -> Verdict | None:
        if row is None:
            return refusal("Its review was deleted.")
        if row.status == "pending":
            return None
        if row.status == "decided" and not row.delivered:
            return Verdict.model_validate(row.waiting["verdict"])
        return _REFUSALS.get(row.status, TAKEN)


def pause() -> Call:
    return Call(lambda: time.sleep(_POLL_SECONDS), lambda: asyncio.sleep(_POLL_SECONDS))


def _request_key(prompt: Prompt) -> str:
    return digest([prompt.conversation_id, list(prompt.messages), prompt.tools.definitions])
