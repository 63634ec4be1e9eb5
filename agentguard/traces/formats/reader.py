"""Reading files and folders into conversations and steps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from agentguard.errors import InputError
from agentguard.traces.conversation import Conversation, Step
from agentguard.traces.dialects import role_of
from agentguard.traces.faults import UNREADABLE, Fault, describe
from agentguard.traces.files.json_text import json_records
from agentguard.traces.files.sources import SUFFIXES, files_in, head_of, is_json, opened, rereadable
from agentguard.traces.formats.catalog import FORMATS
from agentguard.traces.formats.records import Item, RecordReader
from agentguard.traces.formats.tables import COLUMNS, Suffixes, Table


@dataclass(frozen=True)
class Options:
    """What the user says about the files, where their content does not show it."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """Which column holds the id, role, text, request, reply, time or version."""
    roles: Mapping[str, str] = field(default_factory=dict)
    day_first: bool | None = None
    encoding: str | None = None
    shared_ids: bool = False
    """For CSV: a numbered id means one conversation in every file."""

    def __post_init__(self) -> None:
        for name in self.columns.keys() - COLUMNS.keys():
            raise InputError(f"No column means {name!r}: use {', '.join(COLUMNS)}.")
        for role in self.roles.values():
            if role_of(role) in (None, "call"):
                raise InputError(f"{role!r:.40} is no role: use user, assistant, system or tool.")


def read_paths(
    paths: Iterable[str | Path], options: Options, suffixes: Suffixes
) -> Iterator[Conversation | Step | Fault]:
    """Yield everything in these files and folders. The path "-" is standard input."""
    suffixes = (lambda *_: {}) if options.shared_ids else suffixes
    for path in paths:
        files = files_in(Path(path).expanduser())
        if not files:
            yield Fault(str(path), None, f"the folder holds no {', '.join(SUFFIXES)} files")
        for file in files:
            name = "standard input" if str(file) == "-" else str(file)
            try:
                is_pipe = str(file) == "-" or not file.is_file()
                with opened(file, options.encoding) as text:
                    for line, item in _read(text, is_pipe, options, suffixes):
                        yield (
                            Fault(name, line, describe(item))
                            if isinstance(item, Exception)
                            else item
                        )
            except UNREADABLE as error:
                yield Fault(name, None, describe(error))


def _read(
    file: TextIO, is_pipe: bool, options: Options, suffixes: Suffixes
) -> Iterator[tuple[int | None, Item]]:
    head = head_of(file)
    if not is_json(head):
        table = Table(options.columns, options.roles, options.day_first)
        with rereadable(file) if is_pipe else nullcontext(file) as rest:
            yield from table.read(head, rest, suffixes)
        return
    records = RecordReader(FORMATS)
    for line, record in json_records(head, file):
        items = [record] if isinstance(record, Exception) else records.read(record)
        yield from ((line, item) for item in items)
    yield from ((None, item) for item in records.finish())
