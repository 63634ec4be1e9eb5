"""Times as exporters and spreadsheets write them, read as seconds since 1970."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any

from agentguard.errors import InputError

_NUMERIC_DATE = re.compile(r"\s*(\d\d?)([/.-])(\d\d?)\2\d{2,4}\b")
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d[01]\d[0-3]\d)(\d{6})?")
# dateutil reads GMT+2 as POSIX does, two hours west, and JavaScript adds the zone's name.
_AROUND_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-]\d)| \([A-Za-z ]+\)$")
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EST": -5, "EDT": -4, "CDT": -5}
_ZONES |= {"MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "JST": 9}
_CHANGING_ZONES = (
    *("America/New_York", "America/Santiago", "Europe/London", "Europe/Berlin", "Europe/Athens"),
    *("Asia/Jerusalem", "Africa/Cairo", "Australia/Sydney", "Pacific/Auckland"),
)
"""One zone for each rule by which the clocks go back."""
HOUR = 3600
_LONGEST = 100
_SPREADSHEET_EPOCH = 25569
_YEAR_5000 = 1e11
_MISSING = ("", "nat", "nan", "n/a", "na", "null", "none", "-")


def seconds_of(value: Any, day_first: bool | None = None) -> float | None:
    """Return a time as seconds since 1970, or None if the value stands for no time.

    A time with no zone is UTC. A number counts seconds, or any finer unit down to nanoseconds.
    `day_first` says how to read a date such as 01/02/2026, which is otherwise an error.
    """
    if value is None or (text := str(value).strip()).lower() in _MISSING:
        return None
    if compact := _COMPACT_DATE.fullmatch(text):
        text = f"{compact[1]}T{compact[2] or '00'}"
    with suppress(ValueError):
        number = float(text)
        if 0 <= number < 1e20:
            while number >= _YEAR_5000:
                number /= 1000
            return number
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _spelled_out(text, day_first)
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    # Some languages write a time that was never set as the year 1, or 9999.
    return seconds if 0 < seconds < _YEAR_5000 else None


def _spelled_out(text: str, day_first: bool | None) -> datetime:
    """Parse a time that is not ISO 8601. One with no year gets the year 4, which means no time."""
    from dateutil import parser

    if day_first is None and is_ambiguous(text):
        raise InputError(f"the date {text!r:.60} can be read in two ways: write it as 2026-12-31")
    try:
        if len(text) > _LONGEST:
            raise ValueError
        return parser.parse(
            _AROUND_OFFSET.sub("", text),
            default=datetime(4, 1, 1),
            dayfirst=bool(_NUMERIC_DATE.match(text) and (day_first or day_comes_first(text))),
            tzinfos=_zone,
        )
    except InputError:
        raise
    except (ValueError, ArithmeticError):
        raise InputError(f"{text!r:.60} is not a time") from None


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name and name not in _ZONES:
        raise InputError(f"the time zone {name} is unknown or ambiguous: write it as +02:00")
    return timezone(timedelta(hours=_ZONES[name])) if name else None


def cell_seconds(cell: str, day_first: bool | None) -> float | None:
    """Like `seconds_of`, but also read a spreadsheet's count of days, such as 46095.5."""
    if re.fullmatch(r"[3-6]\d{4}([.,]\d+)?", cell):
        return round((float(cell.replace(",", ".")) - _SPREADSHEET_EPOCH) * 86400, 3)
    return seconds_of(cell, day_first)


def day_comes_first(cell: str) -> bool | None:
    """Return whether a numeric date puts the day first, or None if the date does not show it."""
    if not (date := _NUMERIC_DATE.match(cell)):
        return None
    if int(date[3]) > 12:
        return False
    return True if int(date[1]) > 12 or date[2] == "." else None


def is_ambiguous(cell: str) -> bool:
    """Return whether a date such as 01/02/2026 has two different readings."""
    date = _NUMERIC_DATE.match(cell)
    return bool(date and int(date[1]) != int(date[3]) and day_comes_first(cell) is None)


def in_repeated_hour(*times: float) -> bool:
    """Return whether these local times, read as UTC, are all in an hour that some zone repeats."""
    moments = [datetime.fromtimestamp(time, UTC).replace(tzinfo=None) for time in times]
    if not all(moment.hour in (23, 0, 1, 2, 3) and moment.weekday() > 2 for moment in moments):
        return False
    from dateutil import tz

    zones = map(tz.gettz, _CHANGING_ZONES)
    is_close = max(times) - min(times) < HOUR
    return is_close and any(all(tz.datetime_ambiguous(m, z) for m in moments) for z in zones if z)
