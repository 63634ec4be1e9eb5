"""What users do with a store: put conversations in, take them out, and delete them."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import func, select

from agentguard.errors import InputError
from agentguard.escalation import Decision
from agentguard.store import filing, schema
from agentguard.store.database import Database, batches, rows_in, upsert
from agentguard.store.filing import WHOLE, Filing, conversation_of
from agentguard.store.linking import present_id, present_ids
from agentguard.store.packing import unpack
from agentguard.store.schema import conversations, documents
from agentguard.traces import Conversation, Masker, Redactor, Step
from agentguard.traces.conversation import as_id
from agentguard.traces.formats import Fault, Options, read_paths
from agentguard.traces.formats.records import MALFORMED
from agentguard.traces.masking import masked_id

DOUBTS = select(
    schema.decisions.c.conversation,
    func.count().filter(schema.decisions.c.escalate).label("escalations"),
    func.min(schema.decisions.c.confidence).filter(schema.decisions.c.guarded).label("confidence"),
).group_by(schema.decisions.c.conversation)
"""For each conversation, its count of escalations and its least confidence."""

DAY = 86_400
MAX_FAULTS_KEPT = 100
_BATCH_MESSAGES = 10_000
_BATCH_SECONDS = 1
_TIDY_SECONDS = 600


@dataclass
class ImportReport:
    ids: set[str] = field(default_factory=set, repr=False)
    """Every conversation in the files, new or not."""
    new_conversations: int = 0
    new_messages: int = 0
    without_content: int = 0
    """Model calls whose messages the exporter had left out."""
    bad_records: int = 0
    faults: list[Fault] = field(default_factory=list)
    """The first of the bad records."""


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
    ) -> Filing:
        """Store all of these or, on an error, none."""
        return self.add_masked(list(map(Masker(redact).item, items)))

    def add_masked(self, masked: list[Conversation | Step]) -> Filing:
        self.tidy()
        with self.database.exclusive() as connection:
            return Filing(connection).add(masked)

    def import_files(
        self,
        paths: str | Path | Iterable[str | Path],
        *,
        redact: str | Redactor | None = None,
        progress: Callable[[ImportReport], object] | None = None,
        **options: Any,
    ) -> ImportReport:
        """Read files and folders. A bad record is reported, and the rest are kept."""
        report, masker = ImportReport(), Masker(redact)
        paths = [paths] if isinstance(paths, str | Path) else paths
        items = read_paths(paths, Options(**options), self._step_ids)
        for batch in _batched(_masked(items, masker, report)):
            filed = self.add_masked(batch)
            report.ids |= filed.seen
            report.ids -= filed.merged
            # A step can join two conversations that were stored already.
            report.new_conversations = max(0, report.new_conversations + filed.new_conversations)
            report.new_messages = max(0, report.new_messages + filed.new_messages)
            if progress:
                progress(report)
        return report

    def _step_ids(self, id: str) -> set[str]:
        with self.database.transaction() as connection:
            rows = connection.execute(WHOLE.where(conversations.c.id.in_(_spellings(id))))
            return {step.id for row in rows for step in unpack(row.steps, row.messages)}

    def get(self, id: str) -> Conversation | None:
        query = WHOLE.where(conversations.c.id.in_(forms_of(id)))
        with self.database.transaction() as connection:
            row = connection.execute(query.order_by(conversations.c.id != as_id(id))).first()
        return conversation_of(row) if row else None

    def conversations(
        self, ids: Iterable[str] | None = None, *, since: float | None = None
    ) -> Iterator[Conversation]:
        """Oldest first, and a few at a time."""
        for part in batches(self.ids(since) if ids is None else map(as_id, ids), 300):
            with self.database.transaction() as connection:
                found = {
                    row.id: row for row in rows_in(connection, WHOLE, conversations.c.id, part)
                }
            yield from (conversation_of(found[id]) for id in part if id in found)

    def ids(self, since: float | None = None) -> Sequence[str]:
        query = select(conversations.c.id).order_by(conversations.c.time, conversations.c.id)
        with self.database.transaction() as connection:
            return connection.scalars(query.where(conversations.c.time >= (since or 0))).all()

    def decisions(self, conversation: str) -> list[Decision]:
        table = schema.decisions
        query = (
            select(table.c.body, table.c.conversation)
            .where(table.c.conversation.in_(forms_of(conversation)))
            .order_by(table.c.time)
        )
        with self.database.transaction() as connection:
            rows = connection.execute(query).all()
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
        with self.database.transaction() as connection:
            ids = select(conversations.c.id)
            masked = {masked_id(id): id for id in outcomes}
            stored = present_ids(connection, outcomes) | {
                masked[row.id]: row.id
                for row in rows_in(connection, ids, conversations.c.id, masked)
            }
            homes = {stored.get(id) or as_id(id): bool(good) for id, good in outcomes.items()}
            rows = [{"conversation": id, "success": good} for id, good in homes.items()]
            upsert(connection, schema.outcomes, rows)

    def delete(self, *ids: str, older_than_days: float | None = None) -> int:
        """Delete conversations, with their decisions and reviews. Gives how many there were."""
        if not all(isinstance(id, str | int) for id in ids):
            raise InputError("delete takes the ids one by one: write delete(*ids).")
        count, doomed = 0, [form for id in ids for form in _spellings(id)]
        if older_than_days is not None:
            cutoff = time.time() - _checked_days(older_than_days) * DAY
            with self.database.exclusive() as connection:
                doomed += connection.scalars(
                    select(conversations.c.id).where(conversations.c.time < cutoff)
                )
                connection.execute(schema.links.delete().where(schema.links.c.time < cutoff))
                connection.execute(schema.reviews.delete().where(schema.reviews.c.created < cutoff))
        for part in batches(doomed):
            with self.database.exclusive() as connection:
                joined = present_ids(connection, part).values()
                count += filing.delete(connection, [*part, *joined])
        if count:
            self.database.forget_deleted()
        return count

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


def forms_of(id: str) -> list[Any]:
    """What a conversation may be stored as, for a query."""
    return [*_spellings(id), present_id(id)]


def _spellings(id: str) -> list[str]:
    """Which it is depends on its writer's masking."""
    return [as_id(id), masked_id(id)]


def _checked_days(days: float) -> float:
    if not days > 0:
        raise InputError(f"The age is {days} days: use a number above 0.")
    return days


def _masked(
    items: Iterable[Conversation | Step | Fault], masker: Masker, report: ImportReport
) -> Iterator[Conversation | Step]:
    for item in items:
        if not isinstance(item, Fault):
            try:
                masked = masker.item(item)
            except MALFORMED as error:
                item = Fault(item.id, None, f"it could not be masked ({type(error).__name__})")
            else:
                is_call = isinstance(item, Step) and item.kind == "model"
                report.without_content += is_call and not _size(item)
                yield masked
                continue
        report.bad_records += 1
        report.faults += [item][: MAX_FAULTS_KEPT - len(report.faults)]


def _size(item: Conversation | Step) -> int:
    return len(item.messages) if isinstance(item, Conversation) else len(item.inputs + item.outputs)


def _batched(items: Iterable[Conversation | Step]) -> Iterator[list[Conversation | Step]]:
    """Cut by time as well, which bounds the memory that very long messages take."""
    batch, size, due = [], 0, time.monotonic() + _BATCH_SECONDS
    for item in items:
        batch.append(item)
        size += _size(item) or 1
        if size >= _BATCH_MESSAGES or time.monotonic() > due:
            yield batch
            batch, size, due = [], 0, time.monotonic() + _BATCH_SECONDS
    if batch:
        yield batch
