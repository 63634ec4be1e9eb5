"""Small files of facts about conversations or decisions, as CSV or JSON."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.traces.faults import MALFORMED, UNREADABLE, describe
from agentguard.traces.files.json_text import json_records
from agentguard.traces.files.sheets import Columns, cell_id, columns_in, sheet_rows
from agentguard.traces.files.sources import head_of, is_json, opened
from agentguard.traces.formats.tables import COLUMNS

T = TypeVar("T")

_YES = "1 1.0 1,0 true t yes y right correct success good wahr vrai verdadero"
_NO = "0 0.0 0,0 false f no n wrong incorrect failure bad falsch faux falso"


def truth(value: Any) -> bool:
    """Read a yes or a no as people write it, such as "TRUE", "0" or "wrong"."""
    word = str(value).strip().lower()
    if word not in (_YES + " " + _NO).split():
        raise InputError(f"{value!r:.40} is neither true nor false")
    return word in _YES.split()


def read_facts(
    path: str | Path,
    spellings: Mapping[str, str],
    needed: Collection[str],
    convert: Callable[[Json], T],
) -> Iterator[T]:
    """Yield `convert(row)` for each row of a file.

    A bad row raises InputError, because leaving rows out would bias any figure made from the rest.
    """

    def locate(header: list[str]) -> Columns | None:
        columns = columns_in(header, spellings)
        return columns if columns.keys() >= set(needed) else None

    place = str(path)
    try:
        with opened(Path(path).expanduser()) as file:
            head = head_of(file)
            wanted = " and ".join(needed)
            rows = (
                json_records(head, file)
                if is_json(head)
                else sheet_rows(head, file, locate, wanted)
            )
            for line, row in rows:
                place = f"{path}:{line}"
                if isinstance(row, Exception):
                    raise row
                values = list(row.values())
                yield convert(
                    row | {m: values[at] for m, at in columns_in(list(row), spellings).items()}
                )
    except (*UNREADABLE, *MALFORMED) as error:
        raise InputError(f"{place}: {describe(error)}.") from error


def read_outcomes(path: str | Path) -> dict[str, bool]:
    """Read a file of conversation ids, each with whether that conversation succeeded."""
    spellings = {"id": COLUMNS["id"], "success": "success succeeded outcome resolved"}
    outcomes: dict[str, bool] = {}

    def checked(row: Json) -> tuple[str, bool]:
        id, success = cell_id(str(row["id"])), truth(row["success"])
        if outcomes.get(id, success) != success:
            raise InputError(f"{id!r:.60} is listed as both a success and a failure")
        return id, success

    for id, success in read_facts(path, spellings, spellings, checked):
        outcomes[id] = success
    return outcomes
