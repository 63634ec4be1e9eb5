"""Whether conversations really succeeded, as operators, applications and auditors have said."""

from __future__ import annotations

import time
from collections.abc import Mapping

from sqlalchemy import Connection, and_, false, func, or_, select

from agentguard.store.database import batches, upsert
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
    for success in (True, False):
        for part in batches(id for id, good in homes.items() if good is success):
            own = findings.update().where(findings.c.conversation.in_(part))
            connection.execute(own.values(success=success))


def given_outcomes(connection: Connection) -> dict[str, bool]:
    """Return each conversation's success by its id. Of several outcomes, the latest counts."""
    rows = connection.execute(select(outcomes).order_by(outcomes.c.time, outcomes.c.id)).all()
    ids = connection.scalars(select(conversations.c.id)).all() if rows else []
    names = former_ids(connection, ids) | {id: id for id in ids}
    homes = {masked_id(name): id for name, id in names.items()}
    return {homes[row.id]: row.success for row in rows if row.id in homes}


def known_outcomes(connection: Connection) -> dict[str, bool]:
    """Return the given outcomes, and a failure for each other conversation with a wrong audit."""
    return dict.fromkeys(connection.scalars(_AUDITED_WRONG), False) | given_outcomes(connection)
