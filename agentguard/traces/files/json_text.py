"""The records in JSON Lines, in an array or in a run of documents, read one at a time."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from agentguard.errors import InputError
from agentguard.traces.dialects import JSON

MAX_RECORD = 128 << 20
_REST_LOST = "so the rest of the file was not read"
# What lies between two records. An array that begins with a message is itself one record.
# A possessive group would be simpler, but Python before 3.11.5 loses its place in one.
_BETWEEN = re.compile(r'[\s,\[\]]*?(?=\[\s*+\{\s*+"(?:role|content|from)"|[^\s,\[\]]|\Z)')
_UNDECODED = re.compile("[\udc80-\udcff]")


def check_decoded(text: str) -> None:
    """Raise InputError if the text holds bytes that the file's encoding could not decode."""
    if not text.isascii() and _UNDECODED.search(text):
        raise InputError("the text is not UTF-8: save it as UTF-8, or give --encoding")


def lines_of(head: str, file: TextIO, limit: int) -> Iterator[str]:
    """Yield the lines of `head` and then of the rest of the file.

    A line longer than `limit` is yielded in parts. The first part is also longer than `limit`, so
    the caller can refuse the line without holding all of it.
    """
    *whole, begun = head.split("\n")
    yield from (f"{line}\n" for line in whole)
    line = begun + file.readline(limit + 1)
    while line:
        yield line
        line = file.readline(limit + 1)


def _too_large() -> InputError:
    return InputError(
        f"a record is over {MAX_RECORD >> 20} MiB, {_REST_LOST}: export less at a time"
    )


def _reason(error: Exception) -> InputError:
    if isinstance(error, json.JSONDecodeError):
        return InputError(f"not valid JSON ({error.msg}, column {error.colno})")
    return InputError(str(error))


def json_records(head: str, file: TextIO) -> Iterator[tuple[int, Any]]:
    """Yield each record with its line number. A bad record is yielded as an exception.

    `head` is the start of the file, which the caller has already read.
    """
    opening = head.lstrip()
    starts = [line[:2] for line in opening.split("\n", 3)[:3] if line.strip()]
    # In JSON Lines the next record begins at the margin. In a document its members are indented.
    is_lines = starts[0].strip() not in ("{", "[") and all(s[0] not in ' \t"' for s in starts)
    if is_lines and (opening[0] != "[" or (len(starts) > 1 and starts[1][0] == "[")):
        return _lines(head, file)
    return _documents(head, file)


def _lines(head: str, file: TextIO) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines_of(head, file, MAX_RECORD), 1):
        if len(line) > MAX_RECORD:
            yield number, _too_large()
            return
        try:
            check_decoded(line)
            if not line.isspace():
                yield number, JSON.decode(line.removesuffix("\n"))
        except ValueError as error:
            yield number, _reason(error)


def _documents(text: str, file: TextIO) -> Iterator[tuple[int, Any]]:
    """Yield the members of top-level arrays one at a time, so that only one is in memory.

    ijson is not used because it stops at NaN, which Python programs write, and gives no line
    numbers.
    """
    at, line, depth, ended = 0, 1, 0, False
    while True:
        between = _BETWEEN.match(text, at)
        assert between
        start, first_line = between.end(), line + between[0].count("\n")
        opened = between[0].count("[") - between[0].count("]")
        if ended and start == len(text):
            if depth + opened > 0:
                yield first_line, InputError("the file ends inside an array, so it was cut short")
            return
        try:
            record, end = JSON.raw_decode(text, start)
        except ValueError as error:
            place = error.pos if isinstance(error, json.JSONDecodeError) else start
            is_cut = place > len(text) - 12 or str(error).startswith("Unterminated")
            if ended or not is_cut:
                reason = InputError(f"{_reason(error)}, {_REST_LOST}")
                yield line + text.count("\n", at, place), reason
                return
            if (held := len(text) - at) > MAX_RECORD:
                yield first_line, _too_large()
                return
            more = file.read(min(max(1 << 20, held), MAX_RECORD + 1 - held))
            text, at, ended = text[at:] + more, 0, not more
            continue
        try:
            check_decoded(text[start:end])
        except InputError as error:
            record = error
        yield first_line, record
        at, line, depth = end, line + text.count("\n", at, end), depth + opened
