"""What users do with a store: put conversations in, take them out, and delete them."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import exists, func, select

from agentguard.errors import InputError
from agentguard.risk import Decision
from agentguard.store import ingest, schema, suffixes
from agentguard.store.database import Database, batches, rows_in, upsert
from agentguard.store.ids import id_forms, resolved_ids
from agentguard.store.importer import Importer, ImportReport
from agentguard.store.ingest import WHOLE, IngestBatch, conversation_of
from agentguard.store.links import former_ids
from agentguard.store.schema import conversations, documents
from agentguard.traces import Conversation, Masker, Redactor, Step
from agentguard.traces.formats import Options, read_paths
from agentguard.traces.formats.labels import truth
from agentguard.traces.redaction import masked_id

DOUBTS = select(
    schema.decisions.c.conversation,
    func.count().filter(schema.decisions.c.escalate).label("escalations"),
    func.min(schema.decisions.c.confidence).filter(schema.decisions.c.guarded).label("confidence"),
).group_by(schema.decisions.c.conversation)
"""For each conversation, its count of escalations and its least confidence."""

DAY = 86_400
_TIDY_SECONDS = 600


class Store:
    """A SQLite file's path or a PostgreSQL URL. Without one, AGENTGUARD_STORE."""

    def __init__(self, location: str | os.PathLike[str] | None = None) -> None:
        location = location or os.environ.get("AGENTGUARD_STORE")
        if not location:
            raise InputError(
                "There is no store: give --store PATH_OR_URL, or set AGENTGUARD_STORE."
            )
        self.database = Database(location)
        self.location = str(self.database.path or location)
        self._next_tidy = 0.0

    @staticmethod
    def of(given: Store | str | os.PathLike[str] | None) -> Store:
        """The store itself or, for a location, one that all who name it share."""
        if isinstance(given, Store):
            return given
        new = Store(given)
        return _shared.setdefault(new.location, new)

    def __repr__(self) -> str:
        return f"Store({self.database.name!r})"

    def add(
        self, items: Iterable[Conversation | Step], redact: str | Redactor | None = None
    ) -> IngestBatch:
        """Store all of these or, on an error, none."""
        return self.add_masked(list(map(Masker(redact).item, items)))

    def add_masked(self, masked: list[Conversation | Step]) -> IngestBatch:
        self.tidy()
        with self.database.exclusive() as connection:
            return IngestBatch(connection).add(masked)

    def import_files(
        self,
        paths: str | Path | Iterable[str | Path],
        *,
        redact: str | Redactor | None = None,
        progress: Callable[[ImportReport], object] | None = None,
        **options: Any,
    ) -> ImportReport:
        """Read files and folders. A bad record is reported, and the rest are kept."""
        importer = Importer(self.database, self.add_masked, progress)
        paths = [paths] if isinstance(paths, str | Path) else paths
        items = read_paths(paths, Options(**options), importer.suffixes_for)
        return importer.run(items, Masker(redact))

    def resolve(self, ids: Iterable[str]) -> dict[str, str]:
        """What each is stored as, after masking and joining. Unknown ones are left out."""
        with self.database.transaction() as connection:
            return resolved_ids(connection, list(ids))

    def get(self, id: str) -> Conversation | None:
        return next(self.conversations([id]), None)

    def conversations(
        self, ids: Iterable[str] | None = None, *, since: float | None = None
    ) -> Iterator[Conversation]:
        """Each once and a few at a time. With no ids, the oldest first."""
        given: set[str] = set()
        for part in batches(self.ids(since) if ids is None else ids, 300):
            with self.database.transaction() as connection:
                homes = part if ids is None else list(resolved_ids(connection, part).values())
                rows = rows_in(connection, WHOLE, conversations.c.id, set(homes) - given)
            given.update(homes)
            found = {row.id: row for row in rows}
            yield from (conversation_of(found.pop(id)) for id in homes if id in found)

    def ids(self, since: float | None = None) -> Sequence[str]:
        query = select(conversations.c.id).order_by(conversations.c.time, conversations.c.id)
        with self.database.transaction() as connection:
            return connection.scalars(query.where(conversations.c.time >= (since or 0))).all()

    def decisions(self, conversation: str) -> list[Decision]:
        table = schema.decisions
        query = select(table.c.body, table.c.conversation).order_by(table.c.time)
        with self.database.transaction() as connection:
            homes = resolved_ids(connection, [conversation]).values()
            rows = rows_in(connection, query, table.c.conversation, homes)
        # Its conversation may have joined another since.
        return [Decision.model_validate(body | {"conversation_id": id}) for body, id in rows]

    def writes_each(self) -> float | None:
        """How many guarded steps the average recorded conversation has."""
        table = schema.decisions
        query = select(
            func.count().filter(table.c.guarded), func.count(table.c.conversation.distinct())
        )
        with self.database.transaction() as connection:
            writes, count = connection.execute(query).one()
        return writes / count if count else None

    def set_outcomes(self, outcomes: Mapping[str, bool]) -> None:
        """Record whether conversations really succeeded, from a rating or a reopened ticket."""
        now, masked = time.time(), {masked_id(id): truth(good) for id, good in outcomes.items()}
        rows = [{"id": id, "time": now, "success": good} for id, good in masked.items()]
        with self.database.transaction() as connection:
            upsert(connection, schema.outcomes, rows)

    def outcomes(self) -> dict[str, bool]:
        """For each conversation, the latest that was given under any of its ids."""
        table = schema.outcomes
        with self.database.transaction() as connection:
            rows = connection.execute(select(table).order_by(table.c.time, table.c.id)).all()
            ids = connection.scalars(select(conversations.c.id)).all() if rows else []
            names = former_ids(connection, ids) | {id: id for id in ids}
        homes = {masked_id(name): id for name, id in names.items()}
        return {homes[row.id]: row.success for row in rows if row.id in homes}

    def suffixed(self, ids: Iterable[str]) -> list[str]:
        """The conversations that were imported under one of these ids, and got a suffix."""
        with self.database.transaction() as connection:
            return sorted(chain(*suffixes.suffixed(connection, ids).values()))

    def delete(self, *ids: str, older_than_days: float | None = None, exact: bool = False) -> int:
        """Delete conversations, with their decisions and reviews. Gives how many there were.

        Unless `exact`, an id that is also stored with a suffix needs those forms named too.
        """
        if not all(isinstance(id, str | int) for id in ids):
            raise InputError("delete takes the ids one by one: write delete(*ids).")
        named = set(map(masked_id, ids))
        if not exact and (left := [id for id in self.suffixed(ids) if masked_id(id) not in named]):
            raise InputError(
                f"Nothing was deleted, since {len(left):,} more came with the same id and may be "
                f"the same person's or another's: {' '.join(map(repr, left[:20]))}. "
                "Name them too, or give --exact (exact=True) to leave them."
            )
        count, due = 0, self._expire(older_than_days) if older_than_days is not None else []
        for part in batches(ids, 300):
            with self.database.exclusive() as connection:
                forms = id_forms(connection, part).values()
                count += ingest.delete(connection, list(chain(*forms)))
        for part in batches(due):
            with self.database.exclusive() as connection:
                count += ingest.delete(connection, part)
        if count:
            self.database.forget_deleted()
        return count

    def _expire(self, days: float) -> Sequence[str]:
        """Deletes what may belong to no conversation, and gives the conversations that are due."""
        cutoff = time.time() - _checked_days(days) * DAY
        links, outcomes, reviews = schema.links, schema.outcomes, schema.reviews
        is_stray = ~exists().where(conversations.c.id == links.c.conversation)
        due = select(conversations.c.id).where(conversations.c.time < cutoff)
        with self.database.exclusive() as connection:
            connection.execute(links.delete().where(links.c.time < cutoff, is_stray))
            connection.execute(outcomes.delete().where(outcomes.c.time < cutoff))
            connection.execute(reviews.delete().where(reviews.c.created < cutoff))
            return connection.scalars(due).all()

    def keep_for(self, days: float | None) -> int:
        """From now on, whoever writes to this store deletes what is older. None keeps all."""
        self.put_document("retention", {"days": days if days is None else _checked_days(days)})
        return self.delete(older_than_days=days)

    def tidy(self) -> None:
        if time.monotonic() >= self._next_tidy:
            self.delete(older_than_days=(self.document("retention") or {}).get("days"))
            self._next_tidy = time.monotonic() + _TIDY_SECONDS

    def document(self, name: str) -> Any:
        with self.database.transaction() as connection:
            return connection.scalar(select(documents.c.body).filter_by(name=name))

    def put_document(self, name: str, body: Any) -> None:
        with self.database.transaction() as connection:
            upsert(connection, documents, [{"name": name, "body": body}])

    def close(self) -> None:
        self.database.close()


_shared: dict[str, Store] = {}


@contextmanager
def temporary_store() -> Iterator[Store]:
    with TemporaryDirectory() as folder, closing(Store(Path(folder, "store.db"))) as store:
        yield store


def _checked_days(days: float) -> float:
    if not days > 0:
        raise InputError(f"The age is {days} days: use a number above 0.")
    return days
