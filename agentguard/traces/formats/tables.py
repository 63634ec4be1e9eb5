"""CSV with a row for each message, or for each request and its reply."""

from __future__ import annotations

import ast
import hashlib
import re
import shlex
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import TextIO

from agentguard.errors import InputError
from agentguard.messages import Json, text_of
from agentguard.traces.conversation import Step, stated_id
from agentguard.traces.dialects import decoded, read_messages, role_of
from agentguard.traces.faults import MALFORMED, attempt
from agentguard.traces.files.sheets import (
    Columns,
    Row,
    Rows,
    cell_id,
    columns_in,
    sheet_rows,
    squeezed,
)
from agentguard.traces.formats.records import Item
from agentguard.traces.formats.times import cell_seconds, day_comes_first, is_ambiguous

COLUMNS = {
    "id": "conversationid sessionid threadid chatid dialogueid dialogid convid ticketid "
    "conversationuuid sessionuuid threaduuid conversation session thread id",
    "role": "role speaker sender from authorrole sendertype author actor",
    "text": "text content message messagetext utterance body",
    "request": "requesttext request usermessage userinput prompt question query input "
    "message text user",
    "reply": "responsetext replytext reply response assistantmessage botresponse answer completion "
    "output assistant bot",
    "time": "timestamp responsetimestamp requesttimestamp createdat sentat datetime time date",
    "version": "agentversion version",
}
_ROWS_THAT_SHOW_THE_ORDER = 500
_CLOCK = re.compile(r"\d\d?:\d\d")
_DIGIT = re.compile(r"\d")
_UNCOUNTED = re.compile(r"\d[a-z]++\d|[\da-f]{4}-[\da-f]{12}|@", re.IGNORECASE)
"""Part of a random id, a UUID or an address."""
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?[Ee]\+\d+")

StepIds = Callable[[Container[str]], dict[str, list[str]]]
"""Reads the ids of these conversations' rows."""
Suffixes = Callable[[set[str], StepIds], Mapping[str, str]]
"""Given a table's numbered ids, what to add to those that a different conversation has."""

_WANTED = (
    "a conversation id, role and text, or a request and reply: "
    "name the columns, as in --column text=Body"
)


class Table:
    """Reads one CSV file, whose rows are messages or pairs of a request and its reply."""

    def __init__(
        self, named: Mapping[str, str], roles: Mapping[str, str], day_first: bool | None
    ) -> None:
        self._named, self._day_first = named, day_first
        self._roles = {name.lower(): role for name, role in roles.items()}
        self._latest: dict[str, tuple[str, float | None]] = {}
        self._copies: Counter[int] = Counter()

    def read(self, head: str, file: TextIO, suffixes: Suffixes) -> Iterator[tuple[int, Item]]:
        """Yield a step for each row, with its line number.

        The file is read more than once, because a late row can change what an early row means.
        """
        start = file.tell()

        def read_steps(only: Container[str] | None = None) -> Iterator[tuple[int, Item]]:
            self._latest.clear()
            self._copies.clear()
            file.seek(start)
            return (
                (line, row if isinstance(row, Exception) else attempt(self._step, row))
                for line, row in self._rows(head, file)
                if only is None or (isinstance(row, dict) and _name_of(row) in only)
            )

        def step_ids(names: Container[str]) -> dict[str, list[str]]:
            found: dict[str, list[str]] = {}
            for _, step in read_steps(names):
                if isinstance(step, Step):
                    found.setdefault(step.session or "", []).append(step.id)
            return found

        numbered, vague = self._survey(self._rows(head, file))
        if vague and self._day_first is None:
            line, date = vague
            cure = "give --day-first or --month-first"
            yield line, InputError(f"the date {date!r:.60} can be read in two ways: {cure}")
            return
        added = suffixes(numbered, step_ids)
        steps = read_steps()
        opening = list(islice(steps, _ROWS_THAT_SHOW_THE_ORDER))
        is_newest_first = _is_newest_first([step for _, step in opening if isinstance(step, Step)])
        last, ties = None, 0
        for line, step in chain(opening, steps):
            if added and isinstance(step, Step) and step.session:
                step.session += added.get(step.session, "")
            if is_newest_first and isinstance(step, Step) and step.start:
                # Rows of the same minute are then the newest first as well.
                last, ties = step.start, (ties + 1) * (step.start == last)
                step.start = step.end = step.start + max(0, 1e-3 - 1e-6 * ties)
            yield line, step

    def _rows(self, head: str, file: TextIO) -> Rows:
        named = "".join(f"the column {name!r:.40} and " for name in self._named.values())
        return sheet_rows(head, file, self._columns, named + _WANTED)

    def _survey(self, rows: Rows) -> tuple[set[str], tuple[int, str] | None]:
        """The ids that may come from a count, and the first date such as 01/02."""
        numbered, last, vague = set(), "", None
        orders: set[bool | None] = set()
        for line, row in rows:
            if isinstance(row, Exception):
                continue
            if self._day_first is None and (time := _time_of(row)):
                orders.add(day_comes_first(time))
                vague = vague or ((line, time) if is_ambiguous(time) else None)
            if row.get("id", "") != last:
                last = row["id"]
                if _DIGIT.search(last) and not _UNCOUNTED.search(last):
                    numbered.add(_name_of(row))
        if len(shown := orders - {None}) == 1:
            (self._day_first,) = shown
        return numbered, vague

    def _columns(self, header: list[str]) -> Columns | None:
        named = {meaning: squeezed(name) for meaning, name in self._named.items()}
        found = columns_in(header, COLUMNS | {"date": "date"} | named)
        if not named.keys() <= found.keys():
            return None
        if {"id", "role", "text"} <= found.keys() and "request" not in named:
            return {name: at for name, at in found.items() if name not in ("request", "reply")}
        return found if {"request", "reply"} <= found.keys() else None

    def _step(self, row: Row) -> Step:
        messages = self._messages(row)
        time = cell_seconds(cell, self._day_first) if (cell := _time_of(row)) else None
        name = _name_of(row)
        if "id" in row and not stated_id(name):
            raise InputError("it has no conversation id")
        if _ROUNDED.fullmatch(name):
            raise InputError(f"a spreadsheet has rounded the id {name:.40}: save the ids as text")
        previous, earlier = self._latest.get(name, ("", None))
        # The step's id must come out the same when the file, or a later copy, is imported again.
        text = f"{name}\0{time or (name and previous)}"
        for message in messages:
            text += f"\0{message['role']}{text_of(message)}"
        id = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]
        if time or not name:
            self._copies[key := int(id[:15], 16)] += 1
            id += f"-{self._copies[key]}" if self._copies[key] > 1 else ""
        time = time or (earlier if name else None)
        self._latest[name] = id, time
        version = row.get("version", "").strip() or None
        return Step(
            id, "said", "", time, time, inputs=messages, session=name or id, version=version
        )

    def _messages(self, row: Row) -> list[Json]:
        if "request" in row:
            asked = _cell_messages(row["request"], "user")
            if messages := asked[-1:] + _cell_messages(row["reply"], "assistant")[-1:]:
                return messages
            raise InputError("it has neither a request nor a reply")
        spelled = row["role"].strip()
        if not spelled:
            raise InputError("it has no role")
        role = role_of(self._roles.get(spelled.lower(), spelled))
        if role in (None, "call"):
            option = shlex.quote(f"{spelled:.40}=user")
            raise InputError(f"the role {spelled!r:.40} is unknown: give --role {option}")
        return [{"role": role, "content": row["text"]}]


def _is_newest_first(steps: list[Step]) -> bool:
    """An export may also list the newest conversation first, with its rows in order at one time."""
    times = [step.start for step in steps if step.start]
    if times != sorted(times, reverse=True) or len(set(times)) < 2:
        return False
    tops = {step.session: step for step in reversed(steps)}.values()
    ends = {step.session: step for step in steps}
    if any(top.start and top.start != ends[top.session].start for top in tops):
        return True
    # With no time to go by, users more often speak first than last.
    first, last = (sum(s.inputs[0]["role"] == "user" for s in own) for own in (tops, ends.values()))
    return last > first


def _name_of(row: Row) -> str:
    return cell_id(row.get("id", ""))


def _time_of(row: Row) -> str:
    time = row.get("time", "").strip()
    return f"{row.get('date', '')} {time}".strip() if time and _CLOCK.match(time) else time


def _cell_messages(cell: str, role: str) -> list[Json]:
    """A cell can hold a JSON request, or a reply in parts as a data frame prints a list."""
    with suppress(*MALFORMED, SyntaxError, MemoryError):
        if cell[:2] in ("['", '["', "[]") and len(cell) < 100_000:
            cell = "\n".join(filter(None, ast.literal_eval(cell)))
        elif '"role"' in cell and (messages := read_messages(decoded(cell), role)):
            return messages
    return [{"role": role, "content": cell}] if cell.strip() else []
