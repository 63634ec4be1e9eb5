"""The rows of a table as people save it: any separator, any header case, a title, empty rows."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import TextIO

from agentguard.errors import InputError
from agentguard.traces.formats.json_text import MAX_RECORD, check_decoded

_MOST_TITLE_ROWS = 30

Row = dict[str, str]
Columns = dict[str, int]


def squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def columns_in(header: list[str], spellings: Mapping[str, str]) -> Columns:
    """Where each meaning's column is. Its spellings are separated by spaces, the best first."""
    names = list(map(squeezed, header))
    places = {
        m: [names.index(s) for s in usual.split() if s in names] for m, usual in spellings.items()
    }
    return {meaning: found[0] for meaning, found in places.items() if found}


def sheet_rows(
    head: str, file: TextIO, locate: Callable[[list[str]], Columns | None], wanted: str
) -> Iterator[tuple[int, Row | Exception]]:
    """`locate` recognises the header, and `wanted` says what it looks for."""
    csv.field_size_limit(MAX_RECORD)
    separator, skipped, columns = _header(head, locate, wanted)
    lines = chain(io.StringIO(head + file.readline(MAX_RECORD)), file)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    header = list(islice(reader, skipped))[-1]
    while True:
        line = reader.line_num + 1
        try:
            cells = next(reader, None)
            if cells is None:
                return
            if cells == header or not "".join(cells).strip():
                continue
            check_decoded("".join(cells))
            if "".join(cells[len(header) :]).strip():
                raise InputError(
                    f"it has {len(cells)} cells for {len(header)} columns: quote its text"
                )
        except (csv.Error, InputError) as error:
            lost = f", so lines {line} to {reader.line_num} were not read" * (
                reader.line_num > line
            )
            cause = "a quotation mark is unmatched" if isinstance(error, csv.Error) else error
            yield line, InputError(f"{cause}{lost}")
        else:
            yield line, {name: cells[at] if at < len(cells) else "" for name, at in columns.items()}


def _header(
    head: str, locate: Callable[[list[str]], Columns | None], wanted: str
) -> tuple[str, int, Columns]:
    for separator in ",;\t|":
        rows = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):
            for number, row in enumerate(islice(rows, _MOST_TITLE_ROWS), 1):
                if columns := locate(row):
                    return separator, number, columns
    raise InputError(
        f"this is not JSON, and no row of it (from {head.strip()[:40]!r}) names {wanted}"
    )
