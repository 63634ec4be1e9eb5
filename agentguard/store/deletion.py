"""Statements that delete conversations, together with everything that is kept about them."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, Table, exists, select

from agentguard.store import schema
from agentguard.store.analyses import drop_deleted_examples, unname_empty_goals
from agentguard.store.database import batches, database_time, rows_in, upsert
from agentguard.store.issues import forget_deleted_sources
from agentguard.store.links import former_ids
from agentguard.store.schema import (
    cache,
    conversations,
    decisions,
    deletions,
    links,
    outcomes,
    reviews,
)
from agentguard.traces.redaction import masked_id

_REMEMBERED_SECONDS = 7 * 86_400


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
    drop_deleted_examples(connection)
    forget_deleted_sources(connection)
    if count and unname_empty_goals(connection):
        # The cache's rows that belong to no conversation hold a model's names for goals.
        connection.execute(cache.delete().filter_by(conversation=None))
    return count


def delete_on_request(connection: Connection, ids: list[str]) -> int:
    """Delete conversations, and leave a note that turns away the steps still queued for them."""
    keys = set(map(masked_id, [*ids, *former_ids(connection, ids)]))
    count, now = delete_conversations(connection, ids), database_time(connection)
    upsert(connection, deletions, [{"id": key, "time": now} for key in keys])
    return count


def deletion_times(connection: Connection, ids: Iterable[str]) -> dict[str, float]:
    """Return when each of these conversations was last deleted, on this host's monotonic clock.

    Only ages are compared, because the clocks of two hosts can differ.
    """
    keys = {id: masked_id(id) for id in ids}
    found = dict(rows_in(connection, select(deletions), deletions.c.id, set(keys.values())))
    if not found:
        return {}
    now = database_time(connection)
    offset = time.monotonic() - now
    # A deletion from the future would turn away new steps until that time came.
    return {id: found[key] + offset for id, key in keys.items() if found.get(key, now + 1) <= now}


def forget_old_deletions(connection: Connection) -> None:
    """Remove the notes of deletions that are older than any step that may still be queued."""
    cutoff = database_time(connection) - _REMEMBERED_SECONDS
    connection.execute(deletions.delete().where(deletions.c.time < cutoff))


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
