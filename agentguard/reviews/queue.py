"""The reviewer's side of the queue."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

from agentguard.config import Webhook
from agentguard.errors import InputError
from agentguard.messages import Toolbox
from agentguard.reviews import states
from agentguard.reviews.items import Item
from agentguard.reviews.verdicts import Verdict
from agentguard.reviews.webhook import ANNOUNCED, announce_verdict
from agentguard.risk import Decision
from agentguard.risk.calibration import Label
from agentguard.store import Store
from agentguard.store.reviews import ReviewTable, review_table
from agentguard.traces.conversation import as_id


class AlreadyClosedError(InputError):
    """Somebody else decided first, or the item expired or was voided."""


class ReviewQueue:
    """The escalations and audits in a store, for the people or programs that answer them.

    If several agents share the store, a method's `agent` keeps only that agent's items.

    Example:
        queue = ReviewQueue("reviews.db")
        for item in queue.pending():
            queue.decide(item.id, "approve", reviewer="support")

    Args:
        store: A `Store`, a SQLite file's path or a PostgreSQL URL. By default, AGENTGUARD_STORE.
        webhook: Where to announce each verdict at once. Without it, a guard that has a webhook
            announces the verdict when it collects it.
    """

    def __init__(
        self, store: Store | str | os.PathLike[str] | None = None, webhook: Webhook | None = None
    ) -> None:
        self.store, self._webhook = Store.of(store), webhook

    def pending(self, limit: int = 100, *, agent: str | None = None) -> list[Item]:
        """Return the escalations that wait for a verdict, oldest first."""
        with self._table() as table:
            return list(map(Item.from_row, table.pending(limit, agent)))

    def audits(self, limit: int = 100, *, agent: str | None = None) -> list[Item]:
        """Return the randomly sampled steps that still lack a label, oldest first."""
        with self._table() as table:
            return list(map(Item.from_row, table.unlabelled(limit, agent)))

    def closed(
        self,
        limit: int = 100,
        *,
        offset: int = 0,
        reviewer: str = "",
        outcome: str = "",
        agent: str | None = None,
    ) -> list[Item]:
        """Return the items that were decided, labelled, expired or voided, latest first.

        `reviewer`, `outcome` and `agent` keep only the items that have that value.
        """
        with self._table() as table:
            rows = table.closed(limit, offset, _columns(reviewer, outcome, agent))
        return list(map(Item.from_row, rows))

    def count_closed(
        self, *, reviewer: str = "", outcome: str = "", agent: str | None = None
    ) -> int:
        """Return how many items `closed` has with these filters."""
        with self._table() as table:
            return table.count_closed(_columns(reviewer, outcome, agent))

    def of_conversation(self, conversation: str) -> list[Item]:
        """Return all of one conversation's items, oldest first."""
        with self._table() as table:
            return list(map(Item.from_row, table.of_conversation(conversation)))

    def counts(self, *, agent: str | None = None) -> dict[str, int]:
        """Return how many escalations are `pending`, and how many `audits` lack a label."""
        with self._table() as table:
            return table.counts(agent)

    def get(self, id: str) -> Item:
        """Return one item, whatever its status."""
        with self._table() as table:
            row = table.get(as_id(id))
        if row is None:
            raise InputError(f"There is no review {id!r:.60}.")
        return Item.from_row(row)

    def decide(self, id: str, type: str | None = None, *, reviewer: str, **details: Any) -> Item:
        """Give a verdict on an escalation, and return the item. Only the first verdict counts.

        Args:
            id: The item's id.
            type: For the whole action: "approve", "pick" (with `index`), "edit" (with `arguments`,
                or `message` for a text), "reject" or "respond" (with `message`).
            reviewer: Who decided.
            **details: The fields named above. To answer parallel calls one by one, give no type
                and `calls=[{"type": "approve"}, {"type": "reject"}]`, one for each call in
                `decision.calls_to_review`.

        Raises:
            AlreadyClosedError: Another verdict came first, or the item no longer waits.
        """
        verdict, signed, item = Verdict.parse(type, **details), _name(reviewer), self.get(id)
        if verdict.automatic:
            raise InputError("A reviewer's verdict cannot be `automatic`.")
        if item.status == "pending":
            verdict.check(item.decision, Toolbox(item.tools))
            with review_table(self.store.database) as table:
                is_first = states.decide(table, item.decision, verdict, signed)
                table.update(
                    [item.id] * bool(is_first and self._webhook), {"claims": {ANNOUNCED: 0}}
                )
                item = Item.from_row(table.get(item.id)) if is_first else item
            if is_first:
                if self._webhook:
                    announce_verdict(self._webhook, item)
                return item
        raise _why_closed(self.get(id))

    def label(
        self,
        id: str,
        correct: bool,
        *,
        reviewer: str,
        guard_correct: bool = False,
        overwrite: bool = False,
    ) -> Item:
        """Say whether an audited step was right, and return the item. Nothing runs or is undone.

        Args:
            id: The item's id.
            correct: Whether the action that the agent took was right.
            reviewer: Who labelled it.
            guard_correct: In observe mode the guard may have chosen another action than the agent
                (`Item.guard_chose_otherwise`). That choice counts as wrong unless this is set.
            overwrite: Whether to replace an earlier label, to correct a mistake.
        """
        signed, item = _name(reviewer), self.get(id)
        changes = {
            "correct": guard_correct if item.guard_chose_otherwise else correct,
            "observed_correct": correct if item.decision.observed else None,
            "reviewer": signed,
            "decided": time.time(),
        }
        unchanged = {"sampled": True, "verdict": None} | ({} if overwrite else {"correct": None})
        with review_table(self.store.database) as table:
            if table.update([item.id], changes, ["audit", "expired", "voided"], **unchanged):
                return Item.from_row(table.get(item.id))
        raise _why_closed(self.get(id))

    def labels(self, since: float = 0, agent: str | None = None) -> list[Label]:
        """Return the labels that a calibration may use, of one agent or else of all.

        Only the random sample counts, because other verdicts cover only doubtful steps. Each
        agent's labels count up to its oldest unlabelled step, because past that step reviewers may
        have been choosing the easy ones.
        """
        return self.labels_and_all(since, agent)[0]

    def all_labels(self, since: float = 0, agent: str | None = None) -> list[Label]:
        """Return every label of the random sample, in the order in which they were labelled.

        Unlike `labels`, this includes steps that are newer than an unlabelled one. Such labels can
        show that a calibration is wrong, but they cannot support a new one.
        """
        return self.labels_and_all(since, agent)[1]

    def labels_and_all(
        self, since: float = 0, agent: str | None = None
    ) -> tuple[list[Label], list[Label]]:
        """Return what `labels` and `all_labels` do, from a single reading of the store."""
        counted, given, held_back = [], [], set()
        with review_table(self.store.database) as table:
            for row in table.sample(since):
                if row.correct is None:
                    held_back.add(row.agent)
                elif agent in (None, row.agent):
                    given.append((row.decided, label := _label(row)))
                    if row.agent not in held_back:
                        counted.append(label)
        return counted, [label for _, label in sorted(given, key=itemgetter(0))]

    @contextmanager
    def _table(self) -> Iterator[ReviewTable]:
        with review_table(self.store.database) as table:
            states.expire(table)
            yield table


def _columns(reviewer: str, outcome: str, agent: str | None) -> dict[str, str]:
    filters = {"reviewer": as_id(reviewer), "outcome": outcome, "agent": as_id(agent or "")}
    return {name: value for name, value in filters.items() if value}


def _label(row: Any) -> Label:
    decision = Decision.model_validate(row.decision)
    return Label.of(decision, row.correct, row.conversation, row.created)


def _name(reviewer: str) -> str:
    if not reviewer.strip():
        raise InputError("The reviewer has no name: give one, so that the verdict can be traced.")
    return as_id(reviewer)


def _why_closed(item: Item) -> AlreadyClosedError:
    if item.reviewer:
        return AlreadyClosedError(f"{item.reviewer} has already decided this.")
    reasons = {
        "pending": "This step is waiting to run: give it a verdict, not a label.",
        "audit": "This step did not wait for a verdict: label it right or wrong.",
        "expired": f"Its deadline has passed, and the action did not run. {item.why}",
    }
    return AlreadyClosedError(reasons.get(item.status, f"The action did not run. {item.why}"))
