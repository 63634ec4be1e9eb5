"""Counting the steps and reviews that an earlier version stored, which kept no daily totals."""

from __future__ import annotations

from agentguard.reviews.answers import short_answer
from agentguard.reviews.items import Item
from agentguard.store.daily_totals import count_earlier_steps, has_earlier_steps
from agentguard.store.database import Database
from agentguard.store.reviews import ReviewTable

_BATCH = 300


def has_earlier(database: Database) -> bool:
    """Return whether the store holds a step or a review that the report cannot count yet."""
    with database.transaction() as connection:
        return has_earlier_steps(connection) or bool(ReviewTable(connection).without_profile(1))


def count_earlier(database: Database) -> None:
    """Count one batch of them. The batch is small, because the agents' writers wait meanwhile."""
    with database.exclusive() as connection:
        table = ReviewTable(connection)
        items = list(map(Item.from_row, table.without_profile(_BATCH // 3)))
        table.set_profiles([item.decision for item in items])
        for item in items:
            if item.verdict:
                # The first release judged a whole action, and did not list the calls at fault.
                at_fault = [] if item.correct else item.decision.calls_to_review or [0]
                answer = short_answer(item.decision, item.verdict, item.turned_down or at_fault)
                table.update([item.id], {"answer": answer}, answer=None)
        # Reviews come first, so that a step is never counted as unjudged for want of its review.
        if len(items) < _BATCH // 3:
            count_earlier_steps(connection, _BATCH)
