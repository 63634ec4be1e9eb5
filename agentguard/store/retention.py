"""Deciding what time it is for automatic deletion, when a writer's clock may be wrong.

A clock that runs a year ahead would make every conversation look old. So the store remembers the
last time that it trusted. A clock that has jumped far past that time is believed only after a day
in which no writer has shown the trusted time again. A store that was idle waits out that day too.
"""

from __future__ import annotations

import logging
import time

from sqlalchemy import Connection, func, select

from agentguard.store.database import upsert
from agentguard.store.schema import conversations, documents
from agentguard.traces.conversation import iso

logger = logging.getLogger("agentguard")

DAY = 86_400
DOCUMENT = "retention"


def cutoff(connection: Connection) -> float | None:
    """Return the time before which conversations are due for deletion, if there is a limit."""
    saved = connection.scalar(select(documents.c.body).filter_by(name=DOCUMENT)) or {}
    if not saved.get("days"):
        return None
    now, kept = time.time(), float(saved["days"]) * DAY
    newest = select(func.max(conversations.c.time)).where(conversations.c.time <= now)
    trusted: float = saved.get("trusted") or connection.scalar(newest) or now
    doubted = saved.get("doubted")
    if doubted and now >= doubted + DAY:
        trusted, doubted = doubted + DAY, None
    if now - trusted <= min(DAY, kept / 10):
        trusted, doubted = now, None
    elif not doubted:
        doubted = now
        message = "This clock says %s, but the store last ran at %s: deletion by age waits a day."
        logger.warning(message, iso(int(now)), iso(int(trusted)))
    body = saved | {"trusted": trusted, "doubted": doubted}
    upsert(connection, documents, [{"name": DOCUMENT, "body": body}])
    return trusted - kept
