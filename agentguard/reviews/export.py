"""The records that `agentguard export` writes: conversations with their verdicts and labels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from agentguard.messages import Json
from agentguard.reviews.items import Item
from agentguard.store import Store
from agentguard.store.database import batches
from agentguard.store.reviews import review_table
from agentguard.traces import Conversation
from agentguard.traces.conversation import iso

_FIELDS = {
    *("id", "agent", "status", "reviewer", "verdict", "turned_down"),
    *("correct", "observed_correct", "outcome", "why", "results"),
}


def exported(
    store: Store, conversations: Iterable[Conversation], agent: str | None, with_decisions: bool
) -> Iterator[Json]:
    """Yield each conversation as JSON, masked as it is stored, with what people said about it.

    A record has `guard_reviews` if the conversation has an escalation or an audit, and
    `known_success` if it has an outcome. The names leave room for an imported log's own fields.
    """
    outcomes = store.outcomes()
    for batch in batches(conversations, 300):
        reviews = defaultdict(list)
        with review_table(store.database) as table:
            for row in table.masked_in((conversation.id for conversation in batch), agent):
                reviews[row.conversation].append(_review(Item.from_row(row)))
        for conversation in batch:
            record = conversation.to_json()
            if conversation.id in reviews:
                record["guard_reviews"] = reviews[conversation.id]
            if conversation.id in outcomes:
                record["known_success"] = outcomes[conversation.id]
            if with_decisions:
                made = store.decisions(conversation.id, agent=agent)
                record["decisions"] = [decision.model_dump(mode="json") for decision in made]
            yield record


def _review(item: Item) -> Json:
    return {
        "version": 1,
        **item.model_dump(mode="json", include=_FIELDS),
        **item.decision.model_dump(
            mode="json", include={"action", "observed", "sampled", "reason"}
        ),
        "created": iso(item.created),
        "decided": item.decided and iso(item.decided),
    }
