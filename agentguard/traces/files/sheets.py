"""The rows of a table as people save it: any separator, any header case, a title, empty rows."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import TextIO

from agentguard.errors import InputError
from agentguard.traces.faults import CUT_OFF
from agentguard.traces.files.json_text import check_decoded, lines_of

MAX_ROW = 16 << 20
_MOST_TITLE_ROWS = 30

Row = dict[str, str]
Rows = Iterator[tuple[int, Row | Exception]]
Columns = dict[str, int]


def squeezed(name: str) -> str:
    """Return a column name without case or punctuation: "Session ID" gives "sessionid"."""
    return re.sub(r"[\W_]", "", name.lower())


def cell_id(cell: str) -> str:
    """Return the id in a cell. A data frame writes the id 7 as "7.0" if its column has a gap."""
    id = cell.strip()
    return id[:-2] if id.endswith(".0") and id[:-2].isdecimal() else id


def columns_in(header: list[str], spellings: Mapping[str, str]) -> Columns:
    """Return the position of each meaning's column.

    `spellings` gives each meaning's possible names, separated by spaces, the preferred name first.
    """
    names = list(map(squeezed, header))
    places = {
        m: [names.index(s) for s in usual.split() if s in names] for m, usual in spellings.items()
    }
    return {meaning: found[0] for meaning, found in places.items() if found}


def sheet_rows(
    head: str, file: TextIO, locate: Callable[[list[str]], Columns | None], wanted: str
) -> Rows:
    """Yield each row of a CSV file with its line number. A bad row is yielded as an exception.

    `locate` recognises the header. `wanted` says what `locate` looks for, for the error message.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
    separator, skipped, header, columns = _header(head, locate, wanted)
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
            cells = next(reader, None)
            if cells is None:
                return
            if cells == header or not (text := "".join(cells).strip()):
                continue
            check_decoded(text)
            if len(cells) > len(header) and "".join(cells[len(header) :]).strip():
                raise InputError(
                    f"it has {len(cells)} cells for {len(header)} columns: quote its text"
                )
        except (csv.Error, InputError) as error:
            cause = "a quotation mark is unmatched" if isinstance(error, csv.Error) else str(error)
            if (last := skipped + reader.line_num) > line and size <= MAX_ROW:
                cause += f", so lines {line} to {last} were not read"
            yield line, InputError(cause)
        except CUT_OFF as error:
            yield line, error
            return
        else:
            yield line, {name: cells[at] if at < len(cells) else "" for name, at in columns.items()}


def _header(
    head: str, locate: Callable[[list[str]], Columns | None], wanted: str
) -> tuple[str, int, list[str], Columns]:
    """Return the separator, the header's last line number, its cells and their meanings."""
    for separator in ",;\t|":
        rows = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):
            for row in islice(rows, _MOST_TITLE_ROWS):
                if columns := locate(row):
                    return separator, rows.line_num, row, columns
    raise InputError(
        f"this is not JSON, and no row of it (from {head.strip()[:40]!r}) names {wanted}"
    )
