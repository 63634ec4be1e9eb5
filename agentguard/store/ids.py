"""Finding the id that a conversation is stored under.

That may be the id that the caller has, a masked form of it, or the id of another conversation that
this one was joined to.
"""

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
    """Return an id as it is stored without masking, and as it is stored with masking."""
    return [as_id(id), masked_id(id)]


def id_forms(connection: Connection, ids: Iterable[str]) -> dict[str, list[str]]:
    """For each id, return every form that it may be stored under, the likeliest first."""
    found = {id: spellings(id) for id in ids}
    for id, home in present_ids(connection, found).items():
        found[id].append(home)
    return found


def stored_ids(connection: Connection, forms: dict[str, list[str]]) -> dict[str, list[str]]:
    """Keep the forms that name a stored conversation, and the ids that have such a form."""
    column = conversations.c.id
    known = {id for (id,) in rows_in(connection, select(column), column, chain(*forms.values()))}
    return {
        id: [form for form in own if form in known]
        for id, own in forms.items()
        if not known.isdisjoint(own)
    }


def resolved_ids(connection: Connection, ids: Iterable[str]) -> dict[str, str]:
    """Map each id to the id of its stored conversation, leaving out ids that have none."""
    return {id: own[0] for id, own in stored_ids(connection, id_forms(connection, ids)).items()}
