"""Reading files and folders into conversations and steps."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

from agentguard.traces.conversation import Conversation, Step
from agentguard.traces.faults import Fault, describe
from agentguard.traces.files.sheets import HeaderTest, NoHeaderError
from agentguard.traces.files.sources import PIPED_IN_MEMORY, SUFFIXES, Source, files_in, sources_in
from agentguard.traces.formats.advice import unknown_format
from agentguard.traces.formats.catalog import FORMATS
from agentguard.traces.formats.options import Options
from agentguard.traces.formats.records import Item, RecordReader, Row
from agentguard.traces.formats.tables import Suffixes, Table


class FileSummary(NamedTuple):
    """The formats that one file turned out to hold, and what may have been misread in it."""

    file: str
    formats: list[str]
    warnings: list[str]


Found = Conversation | Step | Fault | FileSummary


def read_paths(
    paths: Iterable[str | Path], options: Options, suffixes: Suffixes
) -> Iterator[Found]:
    """Yield everything in these files and folders. The path "-" is standard input."""
    suffixes = (lambda *_: {}) if options.shared_ids else suffixes
    header = HeaderTest(
        RecordReader(FORMATS, options).recognises,
        lambda sample: unknown_format(sample, options.columns),
    )
    for path in paths:
        files = files_in(Path(path).expanduser())
        if not files:
            yield Fault(str(path), None, f"the folder holds no {', '.join(SUFFIXES)} files")
        for file in files:
            for source in sources_in(file, header, options.encoding):
                yield from _read_source(source, options, suffixes)


def _read_source(source: Source, options: Options, suffixes: Suffixes) -> Iterator[Found]:
    reader = RecordReader(FORMATS, options)
    table = Table(reader, PurePath(source.name).name)
    with SpooledTemporaryFile(PIPED_IN_MEMORY) as piped_rows:

        def rows_again() -> Iterator[tuple[int | None, Row]]:
            if source.is_pipe:
                return _unpickled(piped_rows)
            again = RecordReader(FORMATS, options)
            again.text_use.records_left = 0
            return ((line, item) for line, item in _items(source, again) if isinstance(item, Row))

        for line, item in _items(source, reader):
            if isinstance(item, Row):
                table.survey(line, item)
                if source.is_pipe:
                    pickle.dump((line, item), piped_rows)
            elif isinstance(item, NoHeaderError) and source.is_optional:
                reader.warnings["sheet"] = f"the sheet was left out, since {item}"
            else:
                yield (
                    Fault(source.name, line, describe(item))
                    if isinstance(item, Exception)
                    else item
                )
        for line, step in () if table.is_empty else table.steps(rows_again, suffixes):
            yield Fault(source.name, line, describe(step)) if isinstance(step, Exception) else step
    yield FileSummary(source.name, list(filter(None, reader.formats_found)), _warnings(reader))


def _items(source: Source, reader: RecordReader) -> Iterator[tuple[int | None, Item]]:
    for line, record in source.records():
        for item in (record,) if isinstance(record, Exception) else reader.read(record):
            yield line, item
    for item in reader.finish():
        yield None, item


def _unpickled(file: IO[bytes]) -> Iterator[tuple[int | None, Row]]:
    end = file.seek(0, 2)
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)


def _warnings(reader: RecordReader) -> list[str]:
    fields = reader.fields
    unmatched = [
        f"no record has the field {path!r:.60}, so --column {meaning} changed nothing."
        for meaning, path in fields.paths.items()
        if path and meaning not in fields.found and any(reader.formats_found)
    ]
    return [*reader.warnings.values(), *filter(None, [reader.text_use.warning()]), *unmatched]
