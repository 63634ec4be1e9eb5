"""The `Store` class: putting conversations in, reading them, and deleting them."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import func, select

from agentguard.errors import InputError
from agentguard.risk import Decision
from agentguard.store import agents, deletion, retention, schema, search, suffixes
from agentguard.store.conversations import read_stored
from agentguard.store.database import Database, batches, rows_in, upsert
from agentguard.store.ids import id_forms, resolved_ids
from agentguard.store.importer import Importer, ImportReport
from agentguard.store.ingest import IngestBatch
from agentguard.store.outcomes import given_outcomes, remove_outcomes, save_outcomes
from agentguard.store.retention import DAY
from agentguard.store.schema import conversations, documents
from agentguard.traces import Conversation, Masker, Redactor, Step
from agentguard.traces.conversation import iso
from agentguard.traces.formats import Options, read_paths
from agentguard.traces.formats.labels import truth
from agentguard.traces.redaction import masked_id

logger = logging.getLogger("agentguard")

_TIDY_SECONDS = 600


class Store:
    """A database of conversations, the guard's decisions, reviews and analyses.

    `location` is the path of a SQLite file or a postgresql:// URL. It defaults to the environment
    variable AGENTGUARD_STORE. The tables are created, or upgraded, on first use.
    """

    def __init__(self, location: str | os.PathLike[str] | None = None) -> None:
        location = location or os.environ.get("AGENTGUARD_STORE")
        if not location:
            raise InputError(
                "There is no store: give --store PATH_OR_URL or --config FILE, "
                "or set AGENTGUARD_STORE."
            )
        self.database = Database(location)
        self.location = str(self.database.path or location)
        self._next_tidy = 0.0

    @staticmethod
    def of(given: Store | str | os.PathLike[str] | None) -> Store:
        """Return `given` if it is a store, or else this process's one store at that location."""
        if isinstance(given, Store):
            return given
        new = Store(given)
        return _shared.setdefault(new.location, new)

    def __repr__(self) -> str:
        return f"Store({self.database.name!r})"

    def add(
        self, items: Iterable[Conversation | Step], redact: str | Redactor | None = None
    ) -> IngestBatch:
        """Store conversations or steps: all of them or, on an error, none.

        `redact` says what to mask first, as it does for a `Guard`.
        """
        return self.add_masked(list(map(Masker(redact).item, items)))

    def add_masked(self, masked: list[Conversation | Step]) -> IngestBatch:
        """Store items that the caller has masked already."""
        self.tidy()
        with self.database.exclusive() as connection:
            batch = IngestBatch(connection).add(masked)
            search.index(connection, batch.changed())
            return batch

    def import_files(
        self,
        paths: str | Path | Iterable[str | Path],
        *,
        agent: str | None = None,
        redact: str | Redactor | None = None,
        progress: Callable[[ImportReport], object] | None = None,
        **options: Any,
    ) -> ImportReport:
        """Import trace files and folders. A bad record is reported, and the rest are kept.

        `agent` names the agent that had these conversations. `progress` is called with the report
        so far after each batch. `options` say how to read the files: see
        `agentguard.traces.formats.Options`.
        """
        agent = agent and agents.checked_name(agent)

        def add(masked: list[Conversation | Step]) -> IngestBatch:
            batch = self.add_masked(masked)
            if agent:
                agents.name_imported(self.database, batch.seen, agent)
            return batch

        importer = Importer(self.database, add, progress)
        paths = [paths] if isinstance(paths, str | Path) else paths
        items = read_paths(paths, Options(**options), importer.suffixes_for)
        return importer.run(items, Masker(redact))

    def resolve(self, ids: Iterable[str]) -> dict[str, str]:
        """Map ids to the ids that they are stored under, leaving out unknown ones.

        The two differ when an id was masked, or when its conversation was joined to another.
        """
        with self.database.transaction() as connection:
            return resolved_ids(connection, list(ids))

    def get(self, id: str) -> Conversation | None:
        """Return the conversation with this id, or None."""
        return next(self.conversations([id]), None)

    def conversations(
        self, ids: Iterable[str] | None = None, *, since: float | None = None
    ) -> Iterator[Conversation]:
        """Yield the conversations with these ids, each once, reading a few at a time.

        With no ids, yield every conversation from the time `since` on, oldest first.
        """
        given: set[str] = set()
        for part in batches(self.ids(since) if ids is None else ids, 300):
            with self.database.transaction() as connection:
                stored = part if ids is None else list(resolved_ids(connection, part).values())
                found = read_stored(connection, set(stored) - given)
            given.update(stored)
            yield from (found.pop(id).conversation for id in stored if id in found)

    def ids(self, since: float | None = None, *, agent: str | None = None) -> Sequence[str]:
        """Return the ids of all conversations or one agent's, from `since` on, oldest first."""
        query = select(conversations.c.id).order_by(conversations.c.time, conversations.c.id)
        query = query.where(agents.in_conversations_of(conversations.c.id, agent))
        with self.database.transaction() as connection:
            return connection.scalars(query.where(conversations.c.time >= (since or 0))).all()

    def decisions(self, conversation: str, *, agent: str | None = None) -> list[Decision]:
        """Return a conversation's decisions, of all agents or of one, oldest first."""
        table = schema.decisions
        query = select(table.c.body, table.c.conversation).order_by(table.c.time)
        query = query.where(agents.by_agent(table, agent))
        with self.database.transaction() as connection:
            homes = resolved_ids(connection, [conversation]).values()
            rows = rows_in(connection, query, table.c.conversation, homes)
        # The body has the id from when it was recorded, and conversations can be joined later.
        return [Decision.model_validate(body | {"conversation_id": id}) for body, id in rows]

    def writes_each(self, agent: str | None = None) -> float | None:
        """Return the mean number of guarded steps in a recorded conversation, if there is any."""
        table = schema.decisions
        query = select(
            func.count().filter(table.c.guarded), func.count(table.c.conversation.distinct())
        ).where(agents.by_agent(table, agent))
        with self.database.transaction() as connection:
            writes, count = connection.execute(query).one()
        return writes / count if count else None

    def set_outcomes(self, outcomes: Mapping[str, bool]) -> None:
        """Record whether conversations really succeeded, from a rating or a reopened ticket."""
        successes = {str(id): truth(good) for id, good in outcomes.items()}
        if successes:
            with self.database.exclusive() as connection:
                save_outcomes(connection, successes)

    def mark(self, id: str, success: bool | None) -> None:
        """Mark a stored conversation as fine (True) or failed (False), in place of its outcome.

        None removes the outcome. An id that names no stored conversation is an `InputError`.
        """
        with self.database.exclusive() as connection:
            if not (home := resolved_ids(connection, [id]).get(id)):
                raise InputError(f"There is no conversation {id!r:.80}.")
            remove_outcomes(connection, [home])
            save_outcomes(connection, {} if success is None else {home: truth(success)})

    def outcomes(self) -> dict[str, bool]:
        """Return each conversation's success by its id. Of several outcomes, the latest counts."""
        with self.database.transaction() as connection:
            return given_outcomes(connection)

    def suffixed(self, ids: Iterable[str]) -> list[str]:
        """Return the stored ids of conversations that came with one of `ids` and got a suffix."""
        with self.database.transaction() as connection:
            return sorted(chain(*suffixes.suffixed(connection, ids).values()))

    def delete(self, *ids: str, older_than_days: float | None = None, exact: bool = False) -> int:
        """Delete conversations with their decisions and reviews, and return how many there were.

        Name them by id, by age with `older_than_days`, or both. An import stores a second
        conversation with the id "7" under an id such as "7~1a2b3c4d". Deleting "7" alone is then an
        error, since the other may be the same person's: name both, or pass `exact=True`.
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
        count = 0
        if older_than_days is not None:
            count += self._delete_before(time.time() - _checked_days(older_than_days) * DAY)
        for part in batches(ids, 300):
            with self.database.exclusive() as connection:
                forms = id_forms(connection, part).values()
                count += deletion.delete_on_request(connection, list(chain(*forms)))
        if count or ids:
            self._erase_deleted()
        return count

    def _erase_deleted(self) -> None:
        """Remove the copies of deleted text that SQLite keeps in its search index and its log."""
        with self.database.transaction() as connection:
            search.erase_deleted_terms(connection)
        self.database.forget_deleted()

    def _delete_before(self, cutoff: float) -> int:
        with self.database.exclusive() as connection:
            deletion.delete_strays(connection, cutoff)
            due = deletion.ids_older_than(connection, cutoff)
        count = 0
        for part in batches(due):
            with self.database.exclusive() as connection:
                count += deletion.delete_conversations(connection, part)
        return count

    def keep_for(self, days: float | None) -> int:
        """Keep conversations for this many days, or for ever if None. Return how many went now.

        The limit is saved in the store, so every process that writes to it deletes older ones.
        """
        limit = {"days": days if days is None else _checked_days(days), "trusted": time.time()}
        with self.database.exclusive() as connection:  # `tidy` rewrites this document too.
            upsert(connection, documents, [{"name": retention.DOCUMENT, "body": limit}])
        return self.delete(older_than_days=days)

    def tidy(self) -> None:
        """Delete what is older than the limit of `keep_for`, at most once in ten minutes."""
        if time.monotonic() >= self._next_tidy:
            with self.database.exclusive() as connection:
                deletion.forget_old_deletions(connection)
                cutoff = retention.cutoff(connection)
            if cutoff is not None and (count := self._delete_before(cutoff)):
                logger.info("Deleted %d conversations from before %s.", count, iso(int(cutoff)))
                self._erase_deleted()
            self._next_tidy = time.monotonic() + _TIDY_SECONDS

    def document(self, name: str) -> Any:
        """Return the JSON value that `put_document` saved under this name, or None."""
        with self.database.transaction() as connection:
            return connection.scalar(select(documents.c.body).filter_by(name=name))

    def put_document(self, name: str, body: Any) -> None:
        """Save a JSON value, such as a calibration, in place of any earlier one of this name."""
        with self.database.transaction() as connection:
            upsert(connection, documents, [{"name": name, "body": body}])

    def close(self) -> None:
        """Close the connections to the database."""
        self.database.close()


_shared: dict[str, Store] = {}


@contextmanager
def temporary_store() -> Iterator[Store]:
    """Yield an empty SQLite store that is deleted when the block ends."""
    with TemporaryDirectory() as folder, closing(Store(Path(folder, "store.db"))) as store:
        yield store


def _checked_days(days: float) -> float:
    if not days > 0:
        raise InputError(f"The age is {days} days: use a number above 0.")
    return days
