"""Finding trace files, and opening them as text."""

from __future__ import annotations

import gzip
import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, TextIO

from agentguard.errors import InputError
from agentguard.traces.faults import CUT_OFF
from agentguard.traces.files.sheets import MAX_ROW

SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_HEAD = 1 << 16
_PIPED_IN_MEMORY = 16 << 20
_OTHER_FORMATS = {
    b"PK\3\4": "a zip or Excel file: export it as JSON Lines or CSV",
    b"PAR1": "Parquet: export it as JSON Lines or CSV",
    b"SQLi": "a database: give a store as --store or Store(path), and export others as CSV",
}


def files_in(path: Path) -> list[Path]:
    """Return the trace files in a folder and its subfolders, or the path itself if it is a file."""
    if not path.is_dir():
        return [path]
    return [
        file
        for file in sorted(path.rglob("*"))
        if file.name.lower().removesuffix(".gz").endswith(SUFFIXES)
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]


@contextmanager
def opened(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a file as text, and unpack it if it is gzipped."""
    with ExitStack() as stack:
        raw: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        if raw.peek(2)[:2] == b"\x1f\x8b":
            raw = stack.enter_context(gzip.open(raw))
        start = raw.peek(4)[:4]
        if start in _OTHER_FORMATS:
            raise InputError(f"this is {_OTHER_FORMATS[start]}")
        yield io.TextIOWrapper(raw, encoding or json.detect_encoding(start), "surrogateescape")


@contextmanager
def rereadable(pipe: TextIO) -> Iterator[Any]:
    """Copy a pipe, so that it can be read more than once."""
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
    """Read the start of a file, from which its kind is told."""
    if (head := file.read(_HEAD)).strip():
        return head
    raise InputError("the file is empty")


def is_json(head: str) -> bool:
    """Return whether a file that starts like this holds JSON, even if its first line is broken."""
    return bool(re.match(r'\s*(\{|\[\s*([\[\]{"]|$))', head) or re.search(r'\n\{"\w', head[:2000]))
