"""Whether conversations really succeeded, as operators, applications and auditors have said."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from operator import attrgetter
from typing import Any

from sqlalchemy import (
    CompoundSelect,
    Connection,
    Select,
    and_,
    bindparam,
    exists,
    false,
    func,
    or_,
    select,
    true,
)

from agentguard.store.database import batches, rows_in, upsert
from agentguard.store.ids import resolved_ids
from agentguard.store.links import former_ids
from agentguard.store.schema import conversations, findings, outcomes, reviews
from agentguard.traces.redaction import masked_id

WRONG_AUDIT = and_(
    reviews.c.status == "audit",
    func.coalesce(reviews.c.observed_correct, reviews.c.correct) == false(),
    reviews.c.outcome.is_distinct_from("did not run"),
    reviews.c.conversation.is_not(None),
)
"""Holds for a review in which an auditor says that an action which went ahead was wrong."""

_AUDITED_WRONG = select(reviews.c.conversation).where(WRONG_AUDIT)

SUCCEEDED = findings.c.success.is_(True)
FAILED = or_(
    findings.c.success.is_(False),
    and_(findings.c.success.is_(None), findings.c.conversation.in_(_AUDITED_WRONG)),
)
"""Holds for a finding whose outcome is a failure or, with no outcome, that has a wrong audit."""


def save_outcomes(connection: Connection, successes: Mapping[str, bool]) -> None:
    """Store outcomes by conversation id. The findings get them too, so pages show them at once."""
    now, masked = time.time(), {masked_id(id): good for id, good in successes.items()}
    rows = [{"id": id, "time": now, "success": good} for id, good in masked.items()]
    upsert(connection, outcomes, rows)
    homes = {home: successes[id] for id, home in resolved_ids(connection, successes).items()}
    attach_outcomes(connection, homes)
    for success in (True, False):
        _copy_to_findings(connection, [id for id in homes if homes[id] is success], success)


def remove_outcomes(connection: Connection, ids: Collection[str]) -> None:
    """Delete every outcome of the conversations with these stored ids."""
    for part in batches(_homes(connection, ids)):
        connection.execute(outcomes.delete().where(outcomes.c.id.in_(part)))
    _copy_to_findings(connection, ids, None)


def _copy_to_findings(connection: Connection, ids: Collection[str], success: bool | None) -> None:
    for part in batches(ids):
        own = findings.update().where(findings.c.conversation.in_(part))
        connection.execute(own.values(success=success))


def _homes(connection: Connection, ids: Collection[str]) -> dict[str, str]:
    """Map each key that an outcome of these conversations may have to its conversation's id."""
    names = former_ids(connection, ids) | {id: id for id in ids}
    return {masked_id(name): id for name, id in names.items()}


def _latest(connection: Connection, ids: Collection[str] | None) -> dict[str, Any]:
    """Return the row of the latest outcome, for every conversation or for these stored ids."""
    if not connection.execute(select(outcomes.c.id).limit(1)).first():
        return {}
    ids = connection.scalars(select(conversations.c.id)).all() if ids is None else ids
    homes = _homes(connection, ids)
    rows = rows_in(connection, select(outcomes), outcomes.c.id, homes)
    return {homes[row.id]: row for row in sorted(rows, key=attrgetter("time", "id"))}


def attach_outcomes(connection: Connection, ids: Collection[str]) -> None:
    """Write each conversation's id into its latest outcome, so that a query can filter by it.

    An outcome is stored under a hash, because its conversation may arrive later or join another.
    """
    moved = {id: row.id for id, row in _latest(connection, ids).items() if row.conversation != id}
    for part in batches(moved):
        outdated = outcomes.update().where(outcomes.c.conversation.in_(part))
        connection.execute(outdated.values(conversation=None))
        update = outcomes.update().where(outcomes.c.id == bindparam("key"))
        rows = [{"key": moved[id], "home": id} for id in part]
        connection.execute(update.values(conversation=bindparam("home")), rows)


def ids_with_outcome(success: bool) -> Select[Any] | CompoundSelect[Any]:
    """Return a query for the conversations whose `known_outcomes` value is `success`."""
    given = select(outcomes.c.conversation).filter_by(success=success)
    has_outcome = exists().where(outcomes.c.conversation == reviews.c.conversation)
    return given if success else given.union_all(_AUDITED_WRONG.where(~has_outcome))


def given_outcomes(connection: Connection, ids: Collection[str] | None = None) -> dict[str, bool]:
    """Return the success of every conversation, or of these stored ids. The latest one counts."""
    return {id: row.success for id, row in _latest(connection, ids).items()}


def known_outcomes(connection: Connection, ids: Collection[str] | None = None) -> dict[str, bool]:
    """Return the given outcomes, and a failure for each other conversation with a wrong audit."""
    own = true() if ids is None else reviews.c.conversation.in_(ids)
    audited = connection.scalars(_AUDITED_WRONG.where(own)).all()
    return dict.fromkeys(audited, False) | given_outcomes(connection, ids)
