"""The rows of a table as people save it: any separator, a title, empty rows, a row of totals."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice, pairwise, zip_longest
from typing import Any, NamedTuple, TextIO

from agentguard.errors import InputError
from agentguard.traces.faults import CUT_OFF
from agentguard.traces.files.json_text import check_decoded, lines_of

MAX_ROW = 16 << 20
_MOST_TITLE_ROWS = 30
_TOTAL = re.compile(
    r"(?:(?:grand |sub)?totals?|sum|summe|gesamt|average|mean)\b[\s\d.,:%$€£()+-]*+", re.I
)

Records = Iterator[tuple[int | None, Any]]
"""Records with their line numbers. An exception stands for a record that could not be read."""
_Rows = Iterable[tuple[int, list[str] | Exception]]


class HeaderTest(NamedTuple):
    """How the header is found among a table's first rows.

    Both functions get a record whose keys are one row's cells, and whose values are the next row's.
    """

    accepts: Callable[[dict[str, str]], bool]
    complaint: Callable[[dict[str, str]], str]
    """Says what is missing from the likeliest header, when no row is accepted."""


class NoHeaderError(InputError):
    """A table in which no row names the columns that are needed."""


class _Header(NamedTuple):
    is_accepted: bool
    line: int
    cells: list[str]
    sample: dict[str, str]


def squeezed(name: str) -> str:
    """Return a column name without case or punctuation: "Session ID" gives "sessionid"."""
    return re.sub(r"[\W_]", "", name.lower())


def cell_id(cell: str) -> str:
    """Return the id in a cell. A data frame writes the id 7 as "7.0" if its column has a gap."""
    id = cell.strip()
    return id[:-2] if id.endswith((".0", ",0")) and id[:-2].isdecimal() else id


def columns_in(keys: Iterable[str], spellings: Mapping[str, str]) -> dict[str, str]:
    """Return the key that holds each meaning, for the meanings that have one.

    `spellings` gives each meaning's squeezed names, separated by spaces, the preferred name first.
    """
    names = {squeezed(key): key for key in reversed(list(keys))}
    found = {m: [names[s] for s in usual.split() if s in names] for m, usual in spellings.items()}
    return {meaning: matches[0] for meaning, matches in found.items() if matches}


def csv_records(head: str, file: TextIO, test: HeaderTest) -> Records:
    """Yield a record for each row of a CSV file. `head` is the part that was already read."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
    headers = {mark: _header(_first_rows(head, mark), test) for mark in ",;\t|"}
    separator = max(headers, key=lambda m: (headers[m].is_accepted, len(headers[m].cells)))
    header = headers[separator]
    return _records(_csv_rows(head, file, separator, header.line), header, test)


def sheet_records(rows: Iterator[list[str]], test: HeaderTest) -> Records:
    """Yield a record for each row of a workbook's sheet."""
    numbered = enumerate(rows, 1)
    opening = list(islice(numbered, _MOST_TITLE_ROWS + 1))
    header = _header(opening, test)
    return _records(chain(opening[header.line :], numbered), header, test)


def _first_rows(head: str, separator: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):
        for cells in islice(reader, _MOST_TITLE_ROWS + 1):
            rows.append((reader.line_num, cells))
    return rows


def _header(rows: list[tuple[int, list[str]]], test: HeaderTest) -> _Header:
    """Return the first row that is accepted, or else the first of the fullest rows."""
    filled = [(line, cells) for line, cells in rows if "".join(cells).strip()]
    others = [_Header(False, 0, [], {})]
    for (line, cells), (_, below) in pairwise([*filled, (0, [])]):
        sample = dict(zip_longest(_names(cells), below[: len(cells)], fillvalue=""))
        if test.accepts(sample):
            return _Header(True, line, cells, sample)
        others.append(_Header(False, line, cells, sample))
    return max(others, key=lambda header: sum(map(bool, header.cells)))


def _names(cells: list[str]) -> list[str]:
    """Return a distinct key for each column, also for one whose name is empty or repeated."""
    names: dict[str, None] = {}
    for number, name in enumerate(map(str.strip, cells), 1):
        names[name if name and name not in names else f"column {number}"] = None
    return list(names)


def _records(rows: _Rows, header: _Header, test: HeaderTest) -> Records:
    if not header.is_accepted:
        raise NoHeaderError(test.complaint(header.sample))
    names = _names(header.cells)
    totals: list[tuple[int, Any]] = []  # These are left out only if no other row follows them.
    for line, cells in rows:
        if isinstance(cells, Exception):
            yield line, cells
        elif cells == header.cells or not (text := " ".join(cells).strip()):
            continue
        elif len(cells) > len(names) and "".join(cells[len(names) :]).strip():
            cause = f"the row has {len(cells)} cells for {len(names)} columns: quote its text"
            yield line, InputError(cause)
        else:
            record = dict(zip(names, cells + [""] * (len(names) - len(cells)), strict=False))
            if _TOTAL.fullmatch(text):
                totals.append((line, record))
                continue
            yield from totals
            totals.clear()
            yield line, record


def _csv_rows(head: str, file: TextIO, separator: str, skipped: int) -> _Rows:
    size = 0

    def lines() -> Iterator[str]:
        nonlocal size
        for text in islice(lines_of(head, file, MAX_ROW), skipped, None):
            if (size := size + len(text)) > MAX_ROW:
                raise InputError(
                    f"a row is over {MAX_ROW >> 20} MiB, or has an unmatched quotation mark, "
                    "so the rest of the file was not read"
                )
            yield text

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        line, size = skipped + reader.line_num + 1, 0
        try:
            if (cells := next(reader, None)) is None:
                return
            check_decoded("".join(cells))
        except (csv.Error, InputError) as error:
            cause = "a quotation mark is unmatched" if isinstance(error, csv.Error) else str(error)
            if (last := skipped + reader.line_num) > line and size <= MAX_ROW:
                cause += f", so lines {line} to {last} were not read"
            yield line, InputError(cause)
        except CUT_OFF as error:
            yield line, error
            return
        else:
            yield line, cells
