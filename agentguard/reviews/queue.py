"""The reviewer's side of the queue."""

from __future__ import annotations

import os
import time
from itertools import takewhile
from typing import Any

from pydantic import ValidationError
from sqlalchemy import ColumnElement, func, select

from agentguard.errors import InputError
from agentguard.messages import Toolbox
from agentguard.reviews import rows
from agentguard.reviews.items import Item, Verdict
from agentguard.risk.calibration import Label
from agentguard.store import Store
from agentguard.store.ids import id_forms
from agentguard.store.schema import reviews
from agentguard.traces.conversation import as_id

_PENDING = reviews.c.status == "pending"
_UNLABELLED = reviews.c.sampled.is_(True) & reviews.c.correct.is_(None) & ~_PENDING


class AlreadyClosedError(InputError):
    """Somebody else decided first, or the item expired or was voided."""


class ReviewQueue:
    def __init__(self, store: Store | str | os.PathLike[str] | None = None) -> None:
        self.store = Store.of(store)

    def pending(self, limit: int = 100) -> list[Item]:
        """The escalations that are waiting, oldest first."""
        return self._items(_PENDING, limit)

    def audits(self, limit: int = 100) -> list[Item]:
        """The random sample's steps that still lack a label, oldest first."""
        return self._items(_UNLABELLED, limit)

    def of_conversation(self, conversation: str) -> list[Item]:
        with self.store.database.transaction() as connection:
            forms = id_forms(connection, [conversation])[conversation]
        return self._items(reviews.c.conversation.in_(forms), None)

    def counts(self) -> dict[str, int]:
        with self.store.database.transaction() as connection:
            rows.expire(connection)
            return {
                name: connection.scalar(select(func.count()).where(which)) or 0
                for name, which in (("pending", _PENDING), ("audits", _UNLABELLED))
            }

    def get(self, id: str) -> Item:
        if items := self._items(reviews.c.id == as_id(id), 1):
            return items[0]
        raise InputError(f"There is no review {id!r:.60}.")

    def decide(self, id: str, type: str, *, reviewer: str, **details: Any) -> Item:
        """Approve, pick (`index`), edit (`arguments`), reject or respond (`message`)."""
        try:
            verdict = Verdict.model_validate({"type": type, **details})
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"The verdict's {fault['loc'][0]} is wrong: {fault['msg']}.") from None
        item = self.get(id)
        if item.status == "pending":
            verdict.check(item.decision, Toolbox(item.tools))
            with self.store.database.transaction() as connection:
                waiting = connection.scalar(select(reviews.c.waiting).filter_by(id=id)) or {}
            changes = {
                "status": "decided",
                "waiting": waiting | {"verdict": verdict.model_dump()},
                # Its words are kept only by the agent that collects it, which knows what to mask.
                "verdict": verdict.model_dump(include={"type", "index"}),
                "correct": verdict.agrees_with(item.decision),
            }
            is_open = _PENDING & (reviews.c.deadline >= time.time())
            return self._settle(id, is_open, reviewer, changes)
        raise self._closed(id)

    def label(self, id: str, correct: bool, *, reviewer: str) -> Item:
        """Say whether an audited step was right. Nothing runs or is undone."""
        return self._settle(id, _UNLABELLED, reviewer, {"correct": correct})

    def labels(self, since: float = 0) -> list[Label]:
        """Only those of the random sample: the rest are of doubtful steps, and so are biased."""
        sampled = reviews.c.sampled.is_(True) & (reviews.c.created >= since)
        query = select(
            reviews.c.decision, reviews.c.correct, reviews.c.conversation, reviews.c.created
        )
        with self.store.database.transaction() as connection:
            found = connection.execute(query.where(sampled).order_by(reviews.c.created)).all()
        # Past the first unlabelled step, reviewers may have been choosing the easy ones.
        return [Label.of(*row) for row in takewhile(lambda row: row.correct is not None, found)]

    def _settle(
        self, id: str, is_open: ColumnElement[bool], reviewer: str, changes: dict[str, Any]
    ) -> Item:
        """One statement, so that of two reviewers exactly one succeeds."""
        if not reviewer.strip():
            raise InputError(
                "The reviewer has no name: give one, so that the verdict can be traced."
            )
        update = reviews.update().where(reviews.c.id == as_id(id), is_open)
        with self.store.database.transaction() as connection:
            signed = changes | {"reviewer": as_id(reviewer), "decided": time.time()}
            row = connection.execute(update.values(signed).returning(reviews)).first()
        if row is None:
            raise self._closed(id)
        return rows.item_of(row)

    def _closed(self, id: str) -> InputError:
        item = self.get(id)
        if item.reviewer:
            return AlreadyClosedError(f"{item.reviewer} has already decided this.")
        reasons = {
            "pending": "This step is waiting to run: give it a verdict, not a label.",
            "audit": "This step did not wait for a verdict: label it right or wrong.",
            "expired": "Its deadline has passed, and the action did not run.",
            "voided": "The conversation has moved on, and the action did not run.",
        }
        return AlreadyClosedError(reasons[item.status])

    def _items(self, which: ColumnElement[bool], limit: int | None) -> list[Item]:
        with self.store.database.transaction() as connection:
            rows.expire(connection)
            query = select(reviews).where(which).order_by(reviews.c.created).limit(limit)
            return list(map(rows.item_of, connection.execute(query)))
