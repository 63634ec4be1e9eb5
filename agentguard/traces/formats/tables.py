"""From a table's rows to steps: which conversation each row belongs to, and in which order."""

from __future__ import annotations

import hashlib
import re
import shlex
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import chain, islice

from agentguard.errors import InputError
from agentguard.messages import Json, text_of
from agentguard.traces.conversation import Step, stated_id
from agentguard.traces.dialects import calls_of
from agentguard.traces.faults import MALFORMED
from agentguard.traces.formats.order import Clock, Threads, is_newest_first
from agentguard.traces.formats.records import RecordReader, Row
from agentguard.traces.formats.rows import cell, has_history, row_exchange, row_messages, time_cell
from agentguard.traces.formats.times import cell_seconds, day_comes_first, is_ambiguous

_ROWS_THAT_SHOW_THE_ORDER = 500
_DIGIT = re.compile(r"\d")
_UNCOUNTED = re.compile(r"\d[a-z]++\d|[\da-f]{4}-[\da-f]{12}|@", re.IGNORECASE)
"""Part of a random id, a UUID or an address. Such an id cannot come from a count."""
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?[Ee]\+\d+")

Rows = Callable[[], Iterable[tuple[int | None, Row]]]
"""Reads a table's rows again from the first, each with its line."""
StepIds = Callable[[Container[str]], dict[str, list[str]]]
"""Reads the step ids of the rows of these conversations."""
Suffixes = Callable[[set[str], StepIds], Mapping[str, str]]
"""Given a table's numbered ids, returns a suffix for each that another conversation has."""
_Steps = Iterator[tuple[int | None, Step | Exception]]


class Table:
    """Turns the rows of one file into steps.

    A late row can change what an early row means, for example by showing that dates have the day
    first. So every row goes through `survey` before `steps` reads the rows again. `name` becomes
    the id of the conversation if the whole table is one.
    """

    def __init__(self, reader: RecordReader, name: str) -> None:
        self.is_empty = True
        self._reader, self._name = reader, name
        self._day_first = reader.options.day_first
        self._date_orders: set[bool | None] = set()
        self._vague_date: tuple[int | None, str] | None = None
        self._numbered: set[str] = set()
        self._last_id = ""
        self._threads = Threads()
        self._lone: dict[str, str] | None = {}
        """The role of each message, for as long as no two messages have shared a conversation."""
        self._spare: list[str] = []
        self._is_one = False
        self._latest: dict[str, tuple[str, float | None]] = {}
        self._copies: Counter[int] = Counter()

    def survey(self, line: int | None, row: Row) -> None:
        """Note what one row shows about the table as a whole."""
        self.is_empty = False
        if self._day_first is None and (time := time_cell(row)) and time[4:5] != "-":
            self._date_orders.add(day_comes_first(time))
            self._vague_date = self._vague_date or ((line, time) if is_ambiguous(time) else None)
        if _is_reply_linked(row):
            self._threads.add(cell(row, "message_id"), stated_id(cell(row, "parent")))
            return
        id = cell(row, "id" if "id" in row else "bare_id")
        if id != self._last_id and _is_numbered(id):
            self._numbered.add(id)
        self._last_id = id
        if self._lone is not None:
            if "id" in row or "text" not in row or id in self._lone:
                self._lone = None
            else:
                self._spare = row["spare"]
                self._lone[id or f"\0{min(len(self._lone), 9)}{cell(row, 'role')}"] = cell(
                    row, "role"
                )

    def steps(self, rows: Rows, suffixes: Suffixes) -> _Steps:
        """Yield a step for each row, with its line. A bad row is yielded as an exception."""
        if problem := self._settle():
            yield problem
            return

        def step_ids(names: Container[str]) -> dict[str, list[str]]:
            found: dict[str, list[str]] = {}
            for _, step in self._read(pair for pair in rows() if self._id_of(pair[1]) in names):
                if isinstance(step, Step):
                    found.setdefault(step.session or "", []).append(step.id)
            return found

        added = suffixes(self._numbered, step_ids)
        steps = self._read(rows())
        opening = list(islice(steps, _ROWS_THAT_SHOW_THE_ORDER))
        clock = Clock(is_newest_first([step for _, step in opening if isinstance(step, Step)]))
        for line, step in chain(opening, steps):
            if isinstance(step, Step):
                if added and step.session:
                    step.session += added.get(step.session, "")
                if step.start:
                    step.start = step.end = clock.corrected(step.start, step.session)
            yield line, step

    def _settle(self) -> tuple[int | None, Exception] | None:
        """Draw the survey's conclusions, or return the reason that the table cannot be read."""
        if len(shown := self._date_orders - {None}) == 1:
            (self._day_first,) = shown
        if self._vague_date and self._day_first is None:
            line, date = self._vague_date
            cure = "give --day-first or --month-first"
            return line, InputError(f"the date {date!r:.60} can be read in two ways: {cure}")
        self._numbered |= set(filter(_is_numbered, self._threads.roots()))
        options, lone = self._reader.options, self._lone or {}
        has_no_ids = any(id.startswith("\0") for id in lone)
        ids_number_rows = len(set(lone.values())) > 1 and not options.shared_ids
        if not (has_no_ids or ids_number_rows):
            return None
        cause = "no column is known to name each message's conversation"
        cause += "" if has_no_ids else ", since `id` differs on every row"
        if self._spare and options.columns.get("id") != "":
            likely = next((name for name in self._spare if "id" in name.lower()), self._spare[0])
            return None, InputError(
                f"{cause}. Choose one of {', '.join(self._spare):.100}, as in --column "
                f"{shlex.quote(f'id={likely}')}, or give --column id= if all is one conversation"
            )
        if "id" not in options.columns:
            self._reader.warnings["one"] = f"{cause}, so the table was read as one conversation."
        self._is_one, self._numbered = True, {self._name}
        return None

    def _id_of(self, row: Row) -> str:
        if _is_reply_linked(row):
            return self._threads.root(cell(row, "message_id"))
        if self._is_one and "text" in row:
            return self._name
        return cell(row, "id" if "id" in row else "bare_id")

    def _read(self, rows: Iterable[tuple[int | None, Row]]) -> _Steps:
        self._latest.clear()
        self._copies.clear()
        self._last_id = ""
        for line, row in self._threads.parents_first(
            rows, lambda pair: cell(pair[1], "message_id")
        ):
            try:
                yield line, self._step(row)
            except MALFORMED as error:
                yield line, error

    def _step(self, row: Row) -> Step:
        dialect = self._reader.dialect
        asked, reply = (
            (row_messages(row, dialect), []) if "text" in row else row_exchange(row, dialect)
        )
        time = cell_seconds(text, self._day_first) if (text := time_cell(row)) else None
        name = self._id_of(row)
        if name != self._last_id or not name:
            if ("id" in row or "bare_id" in row or "text" in row) and not stated_id(name):
                raise InputError("the row has no conversation id")
            if _ROUNDED.fullmatch(name):
                raise InputError(f"a spreadsheet has rounded the id {name:.40}: save ids as text")
            self._last_id = name
        previous, earlier = self._latest.get(name, ("", None))
        id = self._step_id(f"{name}\0{time or (name and previous)}", asked + reply)
        if time or not name:
            self._copies[key := int(id[:15], 16)] += 1
            id += f"-{self._copies[key]}" if self._copies[key] > 1 else ""
        time = time or (earlier if name else None)
        self._latest[name] = id, time
        version = str(row.get("version") or "").strip() or None
        if "text" in row or (len(asked) < 2 and ("id" in row or not (asked and has_history(row)))):
            return Step(
                id, "said", "", time, time, [], asked + reply, [], name or id, None, version
            )
        # The request holds the conversation so far, as a model's input does. Without a
        # conversation's id, the store then joins the row to the row whose history it repeats.
        if not reply and asked[-1]["role"] == "assistant":
            asked, reply = asked[:-1], asked[-1:]
        is_named = "id" in row or name in self._numbered
        trace, session = (id, name) if is_named else (name or id, None)
        return Step(id, "model", trace, time, time, [], asked, reply, session, None, version)

    @staticmethod
    def _step_id(text: str, messages: list[Json]) -> str:
        """Return an id that is the same when this file, or a longer copy, is imported again."""
        for message in messages:
            text += f"\0{message['role']}{text_of(message)}{calls_of(message) or ''}"
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def _is_reply_linked(row: Row) -> bool:
    return "parent" in row and "message_id" in row and "id" not in row


def _is_numbered(id: str) -> bool:
    return bool(_DIGIT.search(id)) and not _UNCOUNTED.search(id)
