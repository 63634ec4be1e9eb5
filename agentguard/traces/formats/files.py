"""Finding and opening trace files, and saying where each fault lies."""

from __future__ import annotations

import gzip
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple, TextIO

from agentguard.errors import InputError
from agentguard.traces.conversation import Conversation, Step
from agentguard.traces.dialects import role_of
from agentguard.traces.formats.json_text import json_records
from agentguard.traces.formats.records import Item, Records
from agentguard.traces.formats.sheets import CUT_OFF, MAX_ROW
from agentguard.traces.formats.tables import COLUMNS, Suffixes, Table

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_HEAD = 1 << 16
_PIPED_IN_MEMORY = 16 << 20
UNREADABLE = (*CUT_OFF, LookupError, InputError)
_OTHER_FORMATS = {
    b"PK\3\4": "a zip or Excel file: export it as JSON Lines or CSV",
    b"PAR1": "Parquet: export it as JSON Lines or CSV",
    b"SQLi": "a database: give a store as --store or Store(path), and export others as CSV",
}


class Fault(NamedTuple):
    file: str
    line: int | None
    reason: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.reason}"


@dataclass(frozen=True)
class Options:
    columns: Mapping[str, str] = field(default_factory=dict)
    """For CSV: which header holds the id, role, text, request, reply, time or version."""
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


def describe(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"the field {error} is missing"
    if isinstance(error, TypeError | AttributeError | IndexError):
        return f"a field has the wrong shape ({type(error).__name__}: {error!s:.100})"
    return str(getattr(error, "strerror", None) or error)[:300]


def read_paths(
    paths: Iterable[str | Path], options: Options, suffixes: Suffixes
) -> Iterator[Conversation | Step | Fault]:
    """Everything in these files and folders. "-" is standard input."""
    suffixes = (lambda *_: {}) if options.shared_ids else suffixes
    for path in paths:
        files = _files_in(Path(path).expanduser())
        if not files:
            yield Fault(str(path), None, f"the folder holds no {', '.join(_SUFFIXES)} files")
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


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [
        file
        for file in sorted(path.rglob("*"))
        if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]


@contextmanager
def opened(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    with ExitStack() as stack:
        raw: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        if raw.peek(2)[:2] == b"\x1f\x8b":
            raw = stack.enter_context(gzip.open(raw))
        start = raw.peek(4)[:4]
        if start in _OTHER_FORMATS:
            raise InputError(f"this is {_OTHER_FORMATS[start]}")
        yield io.TextIOWrapper(raw, encoding or json.detect_encoding(start), "surrogateescape")


@contextmanager
def _rereadable(pipe: TextIO) -> Iterator[Any]:
    with SpooledTemporaryFile(
        _PIPED_IN_MEMORY, "w+", encoding="utf-8", errors="surrogatepass", newline=""
    ) as copy:
        copy.write(pipe.readline(MAX_ROW))
        fault = None
        try:
            # In whole lines, so that a cut leaves no half of a row.
            while lines := pipe.read(8192) + pipe.readline(MAX_ROW):
                copy.write(lines)
        except CUT_OFF as error:
            fault = error
        copy.seek(0)
        yield copy
        if fault:
            raise fault


def head_of(file: TextIO) -> str:
    if (head := file.read(_HEAD)).strip():
        return head
    raise InputError("the file is empty")


def is_json(head: str) -> bool:
    """Its first line may be a broken one. In CSV a quotation mark within a cell is doubled."""
    return bool(re.match(r'\s*(\{|\[\s*([\[\]{"]|$))', head) or re.search(r'\n\{"\w', head[:2000]))


def _read(
    file: TextIO, is_pipe: bool, options: Options, suffixes: Suffixes
) -> Iterator[tuple[int | None, Item]]:
    head = head_of(file)
    if not is_json(head):
        table = Table(options.columns, options.roles, options.day_first)
        with _rereadable(file) if is_pipe else nullcontext(file) as rest:
            yield from table.read(head, rest, suffixes)
        return
    records = Records()
    for line, record in json_records(head, file):
        items = [record] if isinstance(record, Exception) else records.read(record)
        yield from ((line, item) for item in items)
    yield from ((None, item) for item in records.finish())
