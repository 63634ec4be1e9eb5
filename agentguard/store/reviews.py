"""The queries on the reviews table. `agentguard.reviews` decides what they mean."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, func, null, select

from agentguard.messages import Json
from agentguard.risk import Decision
from agentguard.store.agents import by_agent
from agentguard.store.database import Database, batches, rows_in, upsert
from agentguard.store.ids import id_forms
from agentguard.store.profiles import add_profiles
from agentguard.store.schema import decisions, reviews

OPEN = ("pending", "decided")
"""The statuses of an item whose action may still run."""
HELD = "request"
"""The source of an item for which a request is waiting."""

_GRACE_SECONDS = 5
_IS_OPEN = reviews.c.status.in_(OPEN)
_PENDING = reviews.c.status == "pending"
_CLOSED = reviews.c.decided.is_not(None) | reviews.c.status.in_(("expired", "voided"))
_SAMPLED = reviews.c.sampled.is_(True)
_UNLABELLED = _SAMPLED & reviews.c.correct.is_(None) & ~_PENDING
_MASKED = select(*(c for c in reviews.c if c.name != "waiting"), null().label("waiting"))


@contextmanager
def review_table(database: Database, *, exclusive: bool = False) -> Iterator[ReviewTable]:
    """Open a transaction. An exclusive one waits until no other exclusive one is running."""
    with database.exclusive() if exclusive else database.transaction() as connection:
        yield ReviewTable(connection)


class ReviewTable:
    """The reviews table, inside one transaction. Methods that read give whole rows."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def get(self, id: str, *, lock: bool = False) -> Any:
        """Return a row or None. With `lock`, nobody else changes it until the transaction ends."""
        if lock:  # An update locks the row in both kinds of database.
            self.update([id], {"id": id})
        return self._connection.execute(select(reviews).filter_by(id=id)).first()

    def status(self, id: str) -> Any:
        """Return only a row's status, deadline and holder, which is cheap enough to poll."""
        columns = select(reviews.c.status, reviews.c.deadline, reviews.c.holder)
        return self._connection.execute(columns.filter_by(id=id)).first()

    def pending(self, limit: int, agent: str | None = None) -> Sequence[Any]:
        """Return the items that wait for a verdict, oldest first."""
        return self._rows(_PENDING & by_agent(reviews, agent), limit)

    def unlabelled(self, limit: int, agent: str | None = None) -> Sequence[Any]:
        """Return the sampled items that wait for a label, oldest first."""
        return self._rows(_UNLABELLED & by_agent(reviews, agent), limit)

    def closed(self, limit: int, offset: int, equal: Json) -> Sequence[Any]:
        """Return the closed items whose columns have these values, latest first."""
        latest = func.coalesce(reviews.c.decided, reviews.c.created).desc()
        query = select(reviews).where(_CLOSED).filter_by(**equal).order_by(latest, reviews.c.id)
        return self._connection.execute(query.offset(offset).limit(limit)).all()

    def count_closed(self, equal: Json) -> int:
        """Return how many closed items have these values in their columns."""
        return self._count(and_(_CLOSED, *(reviews.c[name] == equal[name] for name in equal)))

    def labelled(self) -> Sequence[Any]:
        """Return the items that have a verdict or a label, oldest first."""
        return self._rows(reviews.c.correct.is_not(None))

    def masked(self, ids: Iterable[str]) -> Sequence[Any]:
        """Return these items without the unmasked copy that an open item keeps, oldest first."""
        rows = rows_in(self._connection, _MASKED, reviews.c.id, ids)
        return sorted(rows, key=lambda row: row.created)

    def masked_in(self, conversations: Iterable[str], agent: str | None = None) -> Sequence[Any]:
        """Like `masked`, for all the items of these stored conversations."""
        query = _MASKED.where(by_agent(reviews, agent))
        rows = rows_in(self._connection, query, reviews.c.conversation, conversations)
        return sorted(rows, key=lambda row: row.created)

    def judged_ids(self, is_mistake: bool, since: float, agent: str | None) -> Sequence[str]:
        """Return the ids of the items that were found wrong, or else right, latest first."""
        is_right = reviews.c.correct & func.coalesce(reviews.c.observed_correct, True)
        query = select(reviews.c.id).where(reviews.c.correct.is_not(None), by_agent(reviews, agent))
        query = query.where(~is_right if is_mistake else is_right, reviews.c.created >= since)
        return self._connection.scalars(query.order_by(reviews.c.created.desc())).all()

    def counts(self, agent: str | None = None) -> dict[str, int]:
        """Return how many items are `pending`, and how many `audits` lack a label."""
        own = by_agent(reviews, agent)
        return {"pending": self._count(_PENDING & own), "audits": self._count(_UNLABELLED & own)}

    def of_conversation(self, conversation: str) -> Sequence[Any]:
        """Return a conversation's items, under whichever form of its id they were stored."""
        forms = id_forms(self._connection, [conversation])[conversation]
        return self._rows(reviews.c.conversation.in_(forms))

    def of_turn(self, turn: str, since: float) -> Sequence[Any]:
        """Return the items that were raised in one user turn, from a given time on."""
        latest = func.coalesce(reviews.c.decided, reviews.c.deadline)
        return self._rows((reviews.c.turn == turn) & (latest >= since))

    def open_for(self, request: str) -> Sequence[Any]:
        """Return the open items of the request that has this digest."""
        return self._rows(_IS_OPEN & (reviews.c.request == request))

    def unfinished(self, conversations: Iterable[str]) -> list[Any]:
        """Return these conversations' items that are open, or have calls with no known result."""
        names = ("id", "conversation", "status", "created", "user_turns", "history", "results")
        query = select(*(reviews.c[name] for name in names))
        query = query.where(_IS_OPEN | (reviews.c.outcome == "unknown"))
        return rows_in(self._connection, query, reviews.c.conversation, conversations)

    def open_after(self, histories: Collection[str]) -> Sequence[str]:
        """Return the ids of the open items that were raised after one of these histories."""
        query = select(reviews.c.id).where(_IS_OPEN, reviews.c.history.in_(histories))
        return self._connection.scalars(query).all()

    def overdue(self, now: float) -> Sequence[Any]:
        """Return the id and status of each open item whose deadline has passed."""
        unanswered = _PENDING & (reviews.c.deadline < now)
        # A paused thread can collect its verdict at any time. A request that has gone cannot.
        uncollected = (reviews.c.source == HELD) & (reviews.c.deadline < now - _GRACE_SECONDS)
        query = select(reviews.c.id, reviews.c.status).where(_IS_OPEN, unanswered | uncollected)
        return self._connection.execute(query).all()

    def holders_of_waiting(self, now: float) -> dict[str, str | None]:
        """Return the holder of each item that still waits for a verdict, by the item's id."""
        query = select(reviews.c.id, reviews.c.holder).where(_PENDING, reviews.c.deadline >= now)
        return {id: holder for id, holder in self._connection.execute(query)}  # noqa: C416

    def due(self, now: float, source: str, agent: str | None, limit: int) -> Sequence[Any]:
        """Return one agent's paused runs that a worker should wake, the longest overdue first."""
        names = ("id", "conversation", "status", "created", "wake_at", "resume")
        query = select(*(reviews.c[name] for name in names)).filter_by(source=source, agent=agent)
        query = query.where(reviews.c.wake_at <= now).order_by(reviews.c.wake_at).limit(limit)
        return self._connection.execute(query).all()

    def sample(self, since: float = 0) -> Iterable[Any]:
        """Return what a label needs of each randomly sampled item, oldest first."""
        names = ("decision", "correct", "conversation", "created", "decided", "agent")
        query = select(*(reviews.c[name] for name in names)).order_by(reviews.c.created)
        return self._connection.execute(query.where(_SAMPLED, reviews.c.created >= since))

    def last_labelled(self) -> float | None:
        """Return when a sampled item was last labelled."""
        latest: float | None = self._connection.scalar(
            select(func.max(reviews.c.decided)).where(_SAMPLED)
        )
        return latest

    def add(self, rows: Sequence[Json], *, keep: bool = False) -> None:
        """Insert rows. One with the same id is overwritten, unless `keep` is set."""
        made = (Decision.model_validate(row["decision"]) for row in rows)
        ids = add_profiles(self._connection, made)
        rows = [row | {"profile": id} for row, id in zip(rows, ids, strict=True)]
        upsert(self._connection, reviews, rows, keep=keep)

    def without_profile(self, limit: int) -> Sequence[Any]:
        """Return some of the items that an earlier version stored, which have no profile yet."""
        query = select(reviews).where(reviews.c.profile.is_(None)).limit(limit)
        return self._connection.execute(query).all()

    def set_profiles(self, made: Sequence[Decision]) -> None:
        """Give the items of these decisions their profiles."""
        for decision, id in zip(made, add_profiles(self._connection, made), strict=True):
            self.update([decision.id], {"profile": id})

    def update(
        self, ids: Sequence[str], changes: Json, statuses: Collection[str] = (), **equal: Any
    ) -> int:
        """Change the rows that still have one of the statuses and these values, and count them.

        With no ids nothing is sent, so that a reader does not wait for the write lock.
        """
        update = reviews.update().filter_by(**equal).values(changes)
        update = update.where(reviews.c.status.in_(statuses)) if statuses else update
        updates = (update.where(reviews.c.id.in_(part)) for part in batches(ids))
        return sum(self._connection.execute(update).rowcount for update in updates)

    def follow_steps(self, ids: Sequence[str]) -> None:
        """Move these items to the conversation in which their steps were stored."""
        home = select(decisions.c.conversation).where(decisions.c.id == reviews.c.id)
        astray = reviews.c.conversation != home.scalar_subquery()
        update = reviews.update().where(reviews.c.id.in_(ids), astray)
        self._connection.execute(update.values(conversation=home.scalar_subquery()))

    def _rows(self, which: ColumnElement[bool], limit: int | None = None) -> Sequence[Any]:
        query = select(reviews).where(which).order_by(reviews.c.created).limit(limit)
        return self._connection.execute(query).all()

    def _count(self, which: ColumnElement[bool]) -> int:
        return self._connection.scalar(select(func.count()).where(which)) or 0
