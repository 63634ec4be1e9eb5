"""Statements that delete conversations, together with everything that is kept about them."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import Connection, Table, exists, select

from agentguard.store import schema
from agentguard.store.analyses import unname_empty_goals
from agentguard.store.database import batches
from agentguard.store.links import former_ids
from agentguard.store.schema import cache, conversations, decisions, links, outcomes, reviews
from agentguard.traces.redaction import masked_id


def delete_conversations(connection: Connection, ids: list[str]) -> int:
    """Delete one batch of conversations from every table, and return how many existed."""
    # A review can be queued before its step is stored, and then has another conversation id.
    decided = select(decisions.c.id).where(decisions.c.conversation.in_(ids))
    connection.execute(reviews.delete().where(reviews.c.id.in_(decided)))
    for names in batches([*ids, *former_ids(connection, ids)]):
        connection.execute(reviews.delete().where(reviews.c.conversation.in_(names)))
        connection.execute(outcomes.delete().where(outcomes.c.id.in_({*map(masked_id, names)})))
    tables = [table for table in schema.metadata.tables.values() if "conversation" in table.c]
    count = delete_rows(connection, ids, tables)
    if count and unname_empty_goals(connection):
        # The cache's rows that belong to no conversation hold a model's names for goals.
        connection.execute(cache.delete().filter_by(conversation=None))
    return count


def delete_rows(connection: Connection, ids: list[str], tables: list[Table]) -> int:
    """Delete conversations and their rows in `tables` only, and return how many existed."""
    for table in tables:
        connection.execute(table.delete().where(table.c.conversation.in_(ids)))
    return connection.execute(conversations.delete().where(conversations.c.id.in_(ids))).rowcount


def delete_strays(connection: Connection, cutoff: float) -> None:
    """Delete the rows from before `cutoff` that can exist without a stored conversation."""
    is_stray = ~exists().where(conversations.c.id == links.c.conversation)
    connection.execute(links.delete().where(links.c.time < cutoff, is_stray))
    connection.execute(outcomes.delete().where(outcomes.c.time < cutoff))
    connection.execute(reviews.delete().where(reviews.c.created < cutoff))


def ids_older_than(connection: Connection, cutoff: float) -> Sequence[str]:
    """Return the ids of the conversations from before the time `cutoff`."""
    return connection.scalars(select(conversations.c.id).where(conversations.c.time < cutoff)).all()
