"""Small files of facts about conversations or decisions, as a table or as JSON."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.traces.faults import MALFORMED, UNREADABLE, Fault, describe
from agentguard.traces.files.sheets import HeaderTest, NoHeaderError, cell_id, columns_in
from agentguard.traces.files.sources import sources_in
from agentguard.traces.formats.rows import CONVERSATION_IDS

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

    def missing(record: Json) -> list[str]:
        return [meaning for meaning in needed if meaning not in columns_in(record, spellings)]

    def complaint(record: Json) -> str:
        return f"no column is named {' or '.join(missing(record))}, among {', '.join(record):.200}"

    header = HeaderTest(lambda record: not missing(record), complaint)
    left_out: list[InputError | None] = []
    for source in sources_in(Path(path).expanduser(), header):
        left_out.append(None)
        for line, row in source.records():
            try:
                if isinstance(row, Exception):
                    raise row
                fact = convert(row | {m: row[key] for m, key in columns_in(row, spellings).items()})
            except (*UNREADABLE, *MALFORMED) as error:
                failure = InputError(f"{Fault(source.name, line, describe(error))}.")
                if not (source.is_optional and isinstance(error, NoHeaderError)):
                    raise failure from error
                left_out[-1] = failure
            else:
                yield fact
    if all(left_out):  # A workbook may have other sheets, but one must hold the facts.
        raise cast(InputError, left_out[0])


def read_outcomes(path: str | Path) -> dict[str, bool]:
    """Read a file of conversation ids, each with whether that conversation succeeded."""
    spellings = {"id": f"{CONVERSATION_IDS} id", "success": "success succeeded outcome resolved"}
    outcomes: dict[str, bool] = {}

    def checked(row: Json) -> tuple[str, bool]:
        id, success = cell_id(str(row["id"])), truth(row["success"])
        if outcomes.get(id, success) != success:
            raise InputError(f"{id!r:.60} is listed as both a success and a failure")
        return id, success

    for id, success in read_facts(path, spellings, spellings, checked):
        outcomes[id] = success
    return outcomes
