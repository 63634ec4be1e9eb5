"""The records in JSON Lines, an array or a run of documents, read one at a time."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, TextIO

from agentguard.errors import InputError
from agentguard.traces.dialects import JSON

MAX_RECORD = 128 << 20
_TOO_LARGE = f"a record is over {MAX_RECORD >> 20} MiB: export less at a time"
_BETWEEN = re.compile(r"[\s,\[\]]*")
_UNDECODED = re.compile("[\udc80-\udcff]")


def check_decoded(text: str) -> None:
    if not text.isascii() and _UNDECODED.search(text):
        raise InputError("the text is not UTF-8: save it as UTF-8, or give --encoding")


def _reason(error: Exception) -> InputError:
    if isinstance(error, RecursionError):
        return InputError("the JSON is nested too deeply")
    if isinstance(error, json.JSONDecodeError):
        return InputError(f"not valid JSON ({error.msg}, column {error.colno})")
    return InputError(str(error))


def json_records(head: str, file: TextIO) -> Iterator[tuple[int, Any]]:
    """Each record with its line. A bad one comes as an exception. `head` was read already."""
    opening = head.lstrip()
    starts = [line[:2] for line in opening.split("\n", 3)[:3] if line.strip()]
    # In JSON Lines the next record begins at the margin. In a document its members are indented.
    is_lines = starts[0].strip() not in ("{", "[") and all(s[0] not in ' \t"' for s in starts)
    if is_lines and (opening[0] != "[" or (len(starts) > 1 and starts[1][0] == "[")):
        return _lines(head, file)
    return _documents(head, file)


def _lines(head: str, file: TextIO) -> Iterator[tuple[int, Any]]:
    begun = (head + file.readline(MAX_RECORD)).removesuffix("\n").split("\n")
    for number, line in enumerate(chain(begun, iter(lambda: file.readline(MAX_RECORD), "")), 1):
        if len(line) >= MAX_RECORD:
            yield number, InputError(_TOO_LARGE)
            return
        try:
            check_decoded(line)
            if line.strip():
                yield number, JSON.decode(line)
        except (ValueError, RecursionError) as error:
            yield number, _reason(error)


def _documents(text: str, file: TextIO) -> Iterator[tuple[int, Any]]:
    at, line, ended = 0, 1, False
    while True:
        between = _BETWEEN.match(text, at)
        assert between
        at, line = between.end(), line + between[0].count("\n")
        if ended and at == len(text):
            return
        try:
            record, end = JSON.raw_decode(text, at)
            check_decoded(text[at:end])
        except json.JSONDecodeError as error:
            is_cut = error.pos > len(text) - 12 or error.msg.startswith("Unterminated")
            if ended or not is_cut:
                yield (
                    line + text.count("\n", at, error.pos),
                    InputError(f"{_reason(error)}, so the rest of the file was not read"),
                )
                return
            if len(text) - at >= MAX_RECORD:
                yield line, InputError(_TOO_LARGE)
                return
            more = file.read(max(1 << 20, len(text) - at))
            text, at, ended = text[at:] + more, 0, not more
        except (ValueError, RecursionError) as error:
            yield line, _reason(error)
            return
        else:
            yield line, record
            at, line = end, line + text.count("\n", at, end)
