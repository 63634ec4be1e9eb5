"""The queries on the table of reviewers. `agentguard.reviews.reviewers` makes their tokens."""

from __future__ import annotations

import time

from sqlalchemy import select

from agentguard.store.database import Database, upsert
from agentguard.store.schema import reviewers


def add(database: Database, name: str, token_hash: str) -> bool:
    """Add a reviewer and return True, or return False if the name is taken."""
    row = {"name": name, "token_hash": token_hash, "created": time.time()}
    with database.transaction() as connection:
        upsert(connection, reviewers, [row], keep=True)
    return name_of(database, token_hash) is not None


def remove(database: Database, name: str) -> bool:
    """Remove a reviewer, and return whether there was one of this name."""
    with database.transaction() as connection:
        return connection.execute(reviewers.delete().filter_by(name=name)).rowcount > 0


def name_of(database: Database, token_hash: str) -> str | None:
    """Return the name of the reviewer whose token has this hash, if there is one."""
    with database.transaction() as connection:
        name: str | None = connection.scalar(
            select(reviewers.c.name).filter_by(token_hash=token_hash)
        )
    return name


def creation_times(database: Database) -> dict[str, float]:
    """Return when each reviewer's token was made, in order of name."""
    query = select(reviewers.c.name, reviewers.c.created).order_by(reviewers.c.name)
    with database.transaction() as connection:
        return {row.name: row.created for row in connection.execute(query)}
