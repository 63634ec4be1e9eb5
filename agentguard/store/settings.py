"""The queries on each agent's history of settings. `agentguard.live` decides what they mean."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from sqlalchemy import select, type_coerce
from sqlalchemy.exc import IntegrityError
from sqlalchemy.types import LargeBinary

from agentguard.errors import InputError, StoreError
from agentguard.messages import Json, Record
from agentguard.risk import Decision
from agentguard.store.database import Database
from agentguard.store.schema import Document, decisions, documents, settings

DEPLOYMENT = "deployment:"
"""With an agent's name after it, this names the document that describes its deployed settings."""
STALE = "Someone else has changed the settings meanwhile: look at them, and try again."


class Version(Record):
    """One entry in an agent's history of settings.

    Attributes:
        number: Counts from 1. Version 0 means the settings that the agent was deployed with.
        created: When it was saved, in seconds since 1970.
        author: Who saved it.
        note: Why it was saved.
    """

    number: int
    created: float
    author: str
    note: str


_VERSION_COLUMNS = [settings.c[name] for name in Version.model_fields]


def history(database: Database, agent: str | None, limit: int | None = None) -> list[Version]:
    """Return an agent's versions, newest first."""
    query = select(*_VERSION_COLUMNS).filter_by(agent=agent or "")
    with database.transaction() as connection:
        rows = connection.execute(query.order_by(settings.c.number.desc()).limit(limit))
        return [Version(**row._asdict()) for row in rows]


def body_of(database: Database, agent: str | None, number: int) -> Any:
    """Return what a version holds, or None if it is missing or damaged."""
    query = select(type_coerce(settings.c.body, LargeBinary))
    with database.transaction() as connection:
        raw = connection.scalar(
            query.where(settings.c.agent == (agent or ""), settings.c.number == number)
        )
    with suppress(ValueError):
        return Document().process_result_value(raw, None)
    return None


def add_version(database: Database, agent: str | None, version: Version, body: Json) -> None:
    """Save a version, or raise an error if someone else has taken its number."""
    row = version.model_dump() | {"agent": agent or "", "body": body}
    try:
        with database.transaction() as connection:
            connection.execute(settings.insert().values(row))
    except StoreError as error:
        if isinstance(error.__cause__, IntegrityError):
            raise InputError(STALE) from None
        raise


def agents(database: Database) -> list[str]:
    """Return the names of the agents that have a history or follow one. "" is the unnamed agent."""
    reports = select(documents.c.name).where(documents.c.name.startswith(DEPLOYMENT))
    with database.transaction() as connection:
        following = {name.removeprefix(DEPLOYMENT) for name in connection.scalars(reports)}
        return sorted({*connection.scalars(select(settings.c.agent).distinct()), *following})


def latest_decisions(database: Database, agent: str | None, limit: int) -> list[Decision]:
    """Return an agent's latest decisions, newest first."""
    query = select(decisions.c.body, decisions.c.conversation).where(decisions.c.agent == agent)
    with database.transaction() as connection:
        rows = connection.execute(query.order_by(decisions.c.time.desc()).limit(limit)).all()
    return [Decision.model_validate(body | {"conversation_id": id}) for body, id in rows]
