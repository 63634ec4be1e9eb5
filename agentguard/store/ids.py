"""What an id may be stored as: itself, masked, or as the conversation that its trace joined."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

from sqlalchemy import Connection, select

from agentguard.store.database import rows_in
from agentguard.store.links import present_ids
from agentguard.store.schema import conversations
from agentguard.traces.conversation import as_id
from agentguard.traces.redaction import masked_id


def spellings(id: str) -> list[str]:
    """Which it is depends on its writer's masking."""
    return [as_id(id), masked_id(id)]


def id_forms(connection: Connection, ids: Iterable[str]) -> dict[str, list[str]]:
    """The likeliest first."""
    found = {id: spellings(id) for id in ids}
    for id, home in present_ids(connection, found).items():
        found[id].append(home)
    return found


def stored_ids(connection: Connection, forms: dict[str, list[str]]) -> dict[str, list[str]]:
    """Only the forms that name a conversation, and only the ids that have one."""
    column = conversations.c.id
    known = {id for (id,) in rows_in(connection, select(column), column, chain(*forms.values()))}
    return {
        id: [form for form in own if form in known]
        for id, own in forms.items()
        if not known.isdisjoint(own)
    }


def resolved_ids(connection: Connection, ids: Iterable[str]) -> dict[str, str]:
    return {id: own[0] for id, own in stored_ids(connection, id_forms(connection, ids)).items()}
