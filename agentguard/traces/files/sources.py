"""Finding trace files, telling what kind each is from its content, and opening it."""

from __future__ import annotations

import gzip
import io
import json
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from agentguard.errors import InputError, MissingExtraError
from agentguard.traces.faults import UNREADABLE
from agentguard.traces.files.json_text import json_records
from agentguard.traces.files.parquet import parquet_records
from agentguard.traces.files.sheets import HeaderTest, Records, csv_records
from agentguard.traces.files.workbooks import is_workbook, workbook_sheets

SUFFIXES = (
    *(".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet"),
    *(".xlsx", ".xls", ".ods", ".traj", ".eval"),
)
"""The files that are read from a folder or an archive. Any of them may also end in .gz."""
PIPED_IN_MEMORY = 16 << 20
"""What must be kept from a pipe goes to a temporary file once it is larger than this."""

_HEAD = 1 << 16
_GZIP, _ZIP, _PARQUET, _OLD_EXCEL = b"\x1f\x8b", b"PK\3\4", b"PAR1", b"\xd0\xcf\x11\xe0"
_CONVERSATION_MEMBERS = re.compile(r"(^|/)conversations(-\d+)?\.json$|^samples/[^/]+\.json$")
"""In the archives of ChatGPT, Claude and Inspect, only these members hold conversations."""


@dataclass(frozen=True)
class Source:
    """A run of records: a file, a sheet of a workbook, or a member of an archive.

    `read` starts again from the first record each time, unless the source `is_pipe`. `errors` are
    what a damaged source raises, besides the usual errors of a file.
    """

    name: str
    read: Callable[[], Records]
    is_pipe: bool = False
    is_optional: bool = False
    """Whether the source may hold something else, as a workbook's sheet of notes does."""
    errors: tuple[type[Exception], ...] = ()

    def records(self) -> Records:
        """Yield each record with its line. What cannot be read is yielded as an exception."""
        errors: tuple[type[Exception], ...] = (*UNREADABLE, MissingExtraError, *self.errors)
        try:
            yield from self.read()
        except errors as error:
            yield None, error


def files_in(path: Path) -> list[Path]:
    """Return the trace files in a folder and its subfolders, or else the path itself."""
    if not path.is_dir():
        return [path]
    files = sorted(path.rglob("*"))
    return [file for file in files if _is_trace_file(file.relative_to(path)) and file.is_file()]


def _is_trace_file(path: PurePath) -> bool:
    is_hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts)
    return path.name.lower().removesuffix(".gz").endswith(SUFFIXES) and not is_hidden


def sources_in(path: Path, header: HeaderTest, encoding: str | None = None) -> Iterator[Source]:
    """Yield the sources in one file. Each can be read until the next is asked for.

    The path "-" is standard input. `header` recognises the header row of a table.
    """
    name = "standard input" if str(path) == "-" else str(path)
    try:
        with ExitStack() as stack:
            raw = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
            is_pipe = str(path) == "-" or not path.is_file()
            yield from _sources(name, raw, is_pipe, header, encoding)
    except (*UNREADABLE, MissingExtraError) as error:
        yield _failed(name, error)


def _failed(name: str, error: Exception) -> Source:
    return Source(name, lambda: iter([(None, error)]))


def _sources(
    name: str,
    raw: Any,
    is_pipe: bool,
    header: HeaderTest,
    encoding: str | None,
    nested: bool = False,
) -> Iterator[Source]:
    with ExitStack() as stack:
        if raw.peek(2)[:2] == _GZIP:
            raw = stack.enter_context(gzip.open(raw))
        start = raw.peek(4)[:4]
        if start == b"SQLi":
            raise InputError("this is a database: name a store with --store, or export a table")
        if start not in (_ZIP, _PARQUET, _OLD_EXCEL):
            text = io.TextIOWrapper(raw, encoding or json.detect_encoding(start), "surrogateescape")
            yield Source(name, lambda: _text_records(text, is_pipe, header), is_pipe)
            return
        if is_pipe:  # These kinds are read from their end.
            copy = stack.enter_context(SpooledTemporaryFile(PIPED_IN_MEMORY))
            shutil.copyfileobj(raw, copy)
            raw = copy
        if start == _PARQUET:
            yield Source(name, lambda: parquet_records(raw))
        elif start == _OLD_EXCEL or is_workbook(raw):
            sheets = workbook_sheets(raw, header)
            for title, read in sheets.items():
                several = len(sheets) > 1
                yield Source(f"{name}[{title}]" if several else name, read, is_optional=several)
        elif nested:
            raise InputError("this is an archive inside an archive: unpack the outer one")
        else:
            yield from _members(name, raw, header, encoding)


def _members(
    name: str, raw: IO[bytes], header: HeaderTest, encoding: str | None
) -> Iterator[Source]:
    # Inspect packs its logs with Zstandard, which the standard library reads from 3.14 on.
    if sys.version_info >= (3, 14):
        import zipfile

        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError, zipfile

    damage = (zipfile.BadZipFile, ZstdError, RuntimeError)
    with zipfile.ZipFile(raw) as archive:
        # A name that was written twice means its later copy.
        members = [m for m in dict.fromkeys(archive.namelist()) if _is_trace_file(PurePath(m))]
        if not members:
            raise InputError(f"the archive holds no {', '.join(SUFFIXES)} files")
        for member in list(filter(_CONVERSATION_MEMBERS.search, members)) or members:
            try:
                with archive.open(member) as file:
                    for source in _sources(f"{name}/{member}", file, False, header, encoding, True):
                        yield replace(source, errors=damage)
            except (*UNREADABLE, MissingExtraError, *damage) as error:
                yield _failed(f"{name}/{member}", error)


def _text_records(file: io.TextIOWrapper[Any], is_pipe: bool, header: HeaderTest) -> Records:
    if not is_pipe:
        file.seek(0)
    if not (head := file.read(_HEAD)).strip():
        raise InputError("the file is empty")
    # The first line of JSON may be a broken one. In CSV a quotation mark within a cell is doubled.
    is_json = re.match(r'\s*(\{|\[\s*([\[\]{"]|$))', head) or re.search(r'\n\{"\w', head[:2000])
    return json_records(head, file) if is_json else csv_records(head, file, header)
