"""From files into the store, a batch at a time."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from agentguard.store import suffixes
from agentguard.store.database import Database, batches
from agentguard.store.ids import spellings, stored_ids
from agentguard.store.ingest import IngestBatch
from agentguard.traces import Conversation, Masker, Step
from agentguard.traces.checks import Misreads
from agentguard.traces.conversation import split_suffix
from agentguard.traces.faults import MALFORMED, Fault
from agentguard.traces.formats import FileSummary, Found
from agentguard.traces.formats.tables import StepIds

MAX_FAULTS_KEPT = 100
_BATCH_MESSAGES = 10_000
_BATCH_SECONDS = 1
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@dataclass
class ImportReport:
    """What an import stored, and what it could not read."""

    ids: set[str] = field(default_factory=set, repr=False)
    """Every conversation in the files, new or not."""
    new_conversations: int = 0
    new_messages: int = 0
    without_content: int = 0
    """Model calls whose messages the exporter had left out."""
    bad_records: int = 0
    faults: list[Fault] = field(default_factory=list)
    """The first of the bad records."""
    formats: list[str] = field(default_factory=list)
    """The names of the formats that were found."""
    warnings: list[str] = field(default_factory=list)
    """Signs that something was stored but misread, each with its likely cause."""

    @property
    def suffixed(self) -> list[str]:
        """The ids that were given a suffix, because another conversation had the same id."""
        return sorted(id for id in self.ids if split_suffix(id)[1])


@contextmanager
def _with_rare_collections() -> Iterator[None]:
    """Run Python's cycle collector less often. It would spend a quarter of an import's time."""
    youngest, *older = gc.get_threshold()
    gc.set_threshold(youngest and max(youngest, _OBJECTS_BETWEEN_COLLECTIONS), *older)
    try:
        yield
    finally:
        gc.set_threshold(youngest, *older)


class Importer:
    """Masks what the readers yield, and writes it to the store in batches.

    `add` stores one batch. `progress` is called with the report after each batch.
    """

    def __init__(
        self,
        database: Database,
        add: Callable[[list[Conversation | Step]], IngestBatch],
        progress: Callable[[ImportReport], object] | None,
    ) -> None:
        self._database, self._add, self._progress = database, add, progress
        self._report = ImportReport()
        self._misreads = Misreads()
        self._batch: list[Conversation | Step] = []
        self._waiting: set[str | None] = set()
        """The conversation ids in the batch that is not stored yet, without their suffixes."""

    @_with_rare_collections()
    def run(self, items: Iterable[Found], masker: Masker) -> ImportReport:
        """Store all the items, and return the report."""
        size, due = 0, time.monotonic() + _BATCH_SECONDS
        for item in _masked(items, masker, self._report):
            self._batch.append(item)
            id = item.session if isinstance(item, Step) else item.id
            self._waiting.add(id and split_suffix(id)[0])
            size += _size(item) or 1
            # Cut by time as well, which bounds the memory that very long messages take.
            if size >= _BATCH_MESSAGES or time.monotonic() > due:
                self._flush()
                size, due = 0, time.monotonic() + _BATCH_SECONDS
        if self._batch:
            self._flush()
        self._report.warnings += self._misreads.warnings()
        self._report.ids -= self._misreads.showing("empty")
        return self._report

    def suffixes_for(self, names: set[str], read: StepIds) -> dict[str, str]:
        """Return the suffix for each of a table's ids that a different conversation already has.

        `read` gives the ids of a conversation's rows, which show whether the stored conversation is
        an earlier copy of the same one.
        """
        rivals: dict[str, list[str]] = {}
        for part in batches(names, 10_000):
            forms = {name: spellings(name) for name in part}
            if not all(map(self._waiting.isdisjoint, forms.values())):
                self._flush()
            with self._database.transaction() as connection:
                rivals |= stored_ids(connection, forms)
                for name, ids in suffixes.suffixed(connection, part).items():
                    rivals.setdefault(name, []).extend(ids)
        found: dict[str, str] = {}
        for steps in batches(read(rivals).items() if rivals else ()):
            with self._database.transaction() as connection:
                found |= suffixes.for_table(connection, dict(steps), rivals)
        return found

    def _flush(self) -> None:
        report, filed = self._report, self._add(self._batch)
        self._batch, self._waiting = [], set()
        report.ids -= filed.dissolved
        report.ids |= filed.seen
        self._misreads.check(filed.conversations(), filed.dissolved)
        # A step can join two conversations that were stored already.
        report.new_conversations = max(0, report.new_conversations + filed.new_conversations)
        report.new_messages = max(0, report.new_messages + filed.new_messages)
        del filed
        gc.collect(1)  # Now that the batch is gone, few young objects are left to look at.
        if self._progress:
            self._progress(report)


def _masked(
    items: Iterable[Found], masker: Masker, report: ImportReport
) -> Iterator[Conversation | Step]:
    for item in items:
        if isinstance(item, FileSummary):
            report.formats += [name for name in item.formats if name not in report.formats]
            room = MAX_FAULTS_KEPT - len(report.warnings)
            report.warnings += [f"{item.file}: {warning}" for warning in item.warnings[:room]]
            continue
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
