"""The sheets of an Excel or OpenDocument workbook, read as tables of text."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from agentguard.errors import InputError, needs_extra
from agentguard.traces.files.sheets import HeaderTest, Records, sheet_records

MAX_WORKBOOK = 512 << 20
"""A sheet is read into memory whole, so a workbook may unpack to this many bytes at most."""
MAX_CELLS = 50_000_000
"""Empty cells take memory too, so one stray value in a far corner could take all of it."""

_CORNER = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def is_workbook(file: IO[bytes]) -> bool:
    """Return whether a zip file is a workbook. Raise InputError if it is damaged or too large."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if _WORKBOOK_MEMBERS.isdisjoint(member.filename for member in members):
                return False
            size = sum(member.file_size for member in members)
            sheets = (m for m in members if m.filename.startswith("xl/worksheets/"))
            cells = sum(_cells_in(archive.open(sheet).read(4096)) for sheet in sheets)
    except (zipfile.BadZipFile, RuntimeError):
        raise InputError("the zip or Excel file is damaged or cut short") from None
    if size > MAX_WORKBOOK or cells > MAX_CELLS:
        raise InputError(
            f"the workbook unpacks to over {MAX_WORKBOOK >> 20} MiB or spans over {MAX_CELLS:,} "
            "cells: save it as CSV"
        )
    return True


def _cells_in(sheet_start: bytes) -> int:
    """Return how many cells a sheet says that it spans, up to a far corner such as Z500."""
    if not (corner := _CORNER.search(sheet_start)):
        return 0
    columns = sum((letter - 64) * 26**at for at, letter in enumerate(reversed(corner[1])))
    return int(columns * int(corner[2]))


def workbook_sheets(file: IO[bytes], header: HeaderTest) -> dict[str, Callable[[], Records]]:
    """Return a function that reads the records of each sheet that is not empty, by its title."""
    with needs_extra("tables", "Reading Excel files"):
        import python_calamine as calamine

    file.seek(0)
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(file)
        titles = workbook.sheet_names
        sheets = [workbook.get_sheet_by_name(title, load_merged_cells=False) for title in titles]
    except calamine.CalamineError as error:
        raise InputError(f"the workbook cannot be read ({error})") from None
    if not any(sheet.height for sheet in sheets):
        raise InputError("the workbook is empty")
    return {sheet.name: partial(_records, sheet, header) for sheet in sheets if sheet.height}


def _records(sheet: Any, header: HeaderTest) -> Records:
    return sheet_records((list(map(_text, row)) for row in sheet.iter_rows()), header)


def _text(cell: object) -> str:
    # A sheet keeps 15 digits of a number. A longer one is written so that the loss shows.
    if isinstance(cell, int | float) and not isinstance(cell, bool) and cell % 1 == 0:
        return str(int(cell)) if abs(cell) < 1e15 else f"{cell:.14E}"
    return str(cell)
