"""A cache of embeddings and of a model's answers, so that each is paid for once."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable
from contextlib import closing
from pathlib import Path

from sqlalchemy import select

from agentguard._internal.folders import cache_folder
from agentguard.store.database import batches, rows_in, upsert
from agentguard.store.ids import spellings
from agentguard.store.schema import cache
from agentguard.store.store import Store

_KEPT_SECONDS = 30 * 86_400


class Cache:
    """Bytes by key. An entry is deleted with the conversation that it came from.

    The entries are kept in `store` or, if that is None, in the user's cache folder. No retention
    limit covers that folder, so its cache is emptied when it is opened after 30 days.
    """

    def __init__(self, store: Store | None) -> None:
        self._database = (store or _opened_user_cache()).database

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


def forget_in_user_cache(ids: Collection[str]) -> None:
    """Delete what analyses of files left about these conversations in the user's cache folder."""
    if not ids or not _user_cache_path().exists():
        return
    with closing(Store(_user_cache_path())) as store:
        with store.database.exclusive() as connection:
            for part in batches(form for id in ids for form in spellings(id)):
                if connection.execute(
                    cache.delete().where(cache.c.conversation.in_(part))
                ).rowcount:
                    # The rows that belong to no conversation hold a model's names for goals.
                    connection.execute(cache.delete().filter_by(conversation=None))
        store.database.forget_deleted()


def _user_cache_path() -> Path:
    return cache_folder() / "analysis.db"


def _opened_user_cache() -> Store:
    store = Store(_user_cache_path())
    started = store.document("cache_started")
    if started is None or time.time() - started > _KEPT_SECONDS:
        if started is not None:
            with store.database.exclusive() as connection:
                connection.execute(cache.delete())
            store.database.forget_deleted()
        store.put_document("cache_started", time.time())
    return store
