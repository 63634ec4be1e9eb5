"""A cache of embeddings and of a model's answers, so that each is paid for once."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import select

from agentguard.store.database import rows_in, upsert
from agentguard.store.schema import cache
from agentguard.store.store import Store


class Cache:
    """Bytes by key. An entry is deleted with the conversation that it came from.

    The entries are kept in `store` or, if that is None, in the user's cache folder.
    """

    def __init__(self, store: Store | None) -> None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        self._database = (store or Store(home / "agentguard" / "analysis.db")).database

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        """Return the cached values by key, leaving out the keys that have none."""
        with self._database.transaction() as connection:
            return {r.key: r.value for r in rows_in(connection, select(cache), cache.c.key, keys)}

    def put(self, entries: Iterable[tuple[str, str | None, bytes]]) -> None:
        """Add entries, each a key, the id of the conversation that it came from, and a value."""
        rows = [
            dict(zip(("key", "conversation", "value"), entry, strict=True)) for entry in entries
        ]
        with self._database.transaction() as connection:
            upsert(connection, cache, sorted(rows, key=lambda row: str(row["key"])), keep=True)
