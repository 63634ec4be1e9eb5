"""Embeddings and model answers that were paid for once. They go when their conversation does."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import select

from agentguard.store.database import rows_in, upsert
from agentguard.store.schema import cache
from agentguard.store.store import Store


class Cache:
    def __init__(self, store: Store | None) -> None:
        """With no store, it is a file of the user's own."""
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        self._database = (store or Store(home / "agentguard" / "analysis.db")).database

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        with self._database.transaction() as connection:
            return {r.key: r.value for r in rows_in(connection, select(cache), cache.c.key, keys)}

    def put(self, entries: Iterable[tuple[str, str | None, bytes]]) -> None:
        """Each entry is a key, the conversation that it came from, and its value."""
        rows = [
            dict(zip(("key", "conversation", "value"), entry, strict=True)) for entry in entries
        ]
        with self._database.transaction() as connection:
            upsert(connection, cache, sorted(rows, key=lambda row: str(row["key"])), keep=True)
