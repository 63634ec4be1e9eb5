"""Times as exporters and spreadsheets write them, read as seconds since 1970."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from agentguard.errors import InputError

_NUMERIC_DATE = re.compile(r"\s*(\d\d?)([/.-])(\d\d?)\2\d{2,4}\b")
_SPREADSHEET_EPOCH = 25569
_YEAR_5000 = 1e11
_MISSING = ("", "nat", "nan", "n/a", "na", "null", "none", "-")


def seconds_of(value: Any, day_first: bool = False) -> float | None:
    """A time with no zone is UTC. A number is in seconds, or any finer unit down to nanoseconds."""
    if value is None or str(value).strip().lower() in _MISSING:
        return None
    with suppress(ValueError):
        number = float(value)
        if 0 <= number < 1e20:
            while number >= _YEAR_5000:
                number /= 1000
            return number
    try:
        moment = datetime.fromisoformat(str(value).strip())
    except ValueError:
        from dateutil import parser

        try:
            is_numeric = bool(_NUMERIC_DATE.match(str(value)))
            midnight = datetime(1970, 1, 2)
            moment = parser.parse(
                str(value)[:80], default=midnight, dayfirst=day_first and is_numeric
            )
        except (ValueError, OverflowError):
            raise InputError(f"{value!r:.60} is not a time") from None
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    # Some languages write a time that was never set as the year 1, or 9999.
    return seconds if 0 < seconds < _YEAR_5000 else None


def cell_seconds(cell: str, day_first: bool) -> float | None:
    """A spreadsheet may also have saved its count of days."""
    if cell and re.fullmatch(r"[3-6]\d{4}([.,]\d+)?", cell):
        return round((float(cell.replace(",", ".")) - _SPREADSHEET_EPOCH) * 86400, 3)
    return seconds_of(cell, day_first)


def day_comes_first(cell: str) -> bool | None:
    """What a numeric date shows of the order of day and month, if anything."""
    if not (date := _NUMERIC_DATE.match(cell)):
        return None
    if int(date[3]) > 12:
        return False
    return True if int(date[1]) > 12 or date[2] == "." else None


def is_ambiguous(cell: str) -> bool:
    date = _NUMERIC_DATE.match(cell)
    return bool(date and int(date[1]) != int(date[3]) and day_comes_first(cell) is None)
