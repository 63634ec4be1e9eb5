"""Logs with a line for each event of a session, such as those of coding agents."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from agentguard.messages import Json, text_of
from agentguard.traces.conversation import Step, digest
from agentguard.traces.dialects import first_at, value_at
from agentguard.traces.dialects.blocks import is_block
from agentguard.traces.dialects.calls import with_calls_joined
from agentguard.traces.formats.chats import ChatLayout
from agentguard.traces.formats.records import FileState, Item, RecordReader
from agentguard.traces.formats.times import seconds_of

_MESSAGE_KEYS = frozenset(
    [
        "role",
        "from",
        "speaker",
        "type",
        "content",
        "parts",
        "text",
        "value",
        "data",
        "name",
        "id",
        "status",
        "timestamp",
        "tool_calls",
        "tool_call_id",
        "additional_kwargs",
        "response_metadata",
        "usage_metadata",
        "invalid_tool_calls",
        "artifact",
        "example",
        "refusal",
        "annotations",
        "metadata",
        "createdAt",
        "lc",
        "kwargs",
    ]
)


@dataclass(frozen=True)
class LogLayout:
    """Where the lines of a log have their parts. Each line names its kind under `type`.

    Attributes:
        said: The types of the lines that hold a message, separated by spaces.
        others: The types of other lines by which the log is known. Once a log is known, a line of
            any further type is skipped too, because agents add new types often.
        message: The path of a line's message.
        session: The paths of the session's id. A line without one continues the last session.
        opening: The type of the line that names the session, if the messages' lines do not.
        version: The paths of the agent's version.
        aside: The paths of flags that mark a line as no part of the conversation itself.
        injected: How the texts begin that the agent adds in the user's name. They become system
            messages.
    """

    said: str
    others: str
    message: str
    session: str
    opening: str = ""
    version: str = ""
    aside: str = ""
    injected: tuple[str, ...] = ()

    def __call__(self, line: Json, reader: RecordReader) -> Iterable[Item] | None:
        log, kind = reader.state(_Log), str(line["type"])
        is_said = kind in self.said.split() and isinstance(value_at(line, self.message), dict)
        if not (is_said or kind in self.others.split() or log.layout is self):
            return None
        log.layout = self
        return self._read(line, is_said, log, reader)

    def _read(self, line: Json, is_said: bool, log: _Log, reader: RecordReader) -> Iterator[Item]:
        if line["type"] in (self.opening or self.said).split():
            session = reader.id_in(line, "id", self.session)
            if session and session != log.session:
                yield from log.finish(reader)
                log.session, log.time = session, None
        log.version = reader.id_in(line, "version", self.version) or log.version
        if not is_said or any(first_at(line, path) for path in self.aside.split()):
            return
        role = "user" if line["type"] == "user" else "assistant"
        messages = reader.dialect.messages(value_at(line, self.message), role)
        for message in messages:
            is_injected = message["role"] == "user" and text_of(message).startswith(self.injected)
            if message["role"] != "assistant" or not log.is_answering:
                yield from log.finish(reader)
                log.begin(
                    seconds_of(reader.fields.get(line, "time", "timestamp")), line.get("uuid")
                )
            log.held.append(message | {"role": "system"} if is_injected else message)


class _Log(FileState):
    """Holds back the lines of one answer, since a log gives each of its blocks a line."""

    def __init__(self) -> None:
        self.layout: LogLayout | None = None
        self.session: str | None = None
        self.version: str | None = None
        self.time: float | None = None
        self.held: list[Json] = []
        self._ties = 0
        self._id = ""

    @property
    def is_answering(self) -> bool:
        return bool(self.held) and self.held[0]["role"] == "assistant"

    def begin(self, time: float | None, line_id: object) -> None:
        # The lines are in order, even where the clock that stamped them stepped back.
        latest = max(filter(None, (time, self.time)), default=None)
        self._ties = (self._ties + 1) * (latest == self.time)
        self.time, self._id = latest, digest([self.session, latest, line_id, self._ties])

    def finish(self, reader: RecordReader) -> Iterator[Item]:
        said = [m for m in with_calls_joined(self.held) if m.get("content") or len(m) > 2]
        self.held = []
        if said:
            self.session = self.session or digest([self.time, said])
            step = Step(self._id, "said", "", self.time, self.time, inputs=said)
            step.session, step.version = self.session, self.version
            yield step


def read_other_line(record: Json, reader: RecordReader) -> Iterable[Item] | None:
    """Skip a line of an unknown type in a file that is known to be a log."""
    return () if reader.state(_Log).layout else None


class _LooseMessages(FileState):
    def __init__(self) -> None:
        self.entries: list[Json] = []

    def finish(self, reader: RecordReader) -> Iterable[Item]:
        return [ChatLayout("messages").read({}, self.entries, reader)] if self.entries else []


def may_be_message(keys: tuple[str, ...], reader: RecordReader) -> bool:
    """Return whether a record with these keys can be a message or a block, and nothing more."""
    return "type" in keys or "parts" in keys or _MESSAGE_KEYS.issuperset(keys)


def read_loose_message(record: Json, reader: RecordReader) -> Iterable[Item] | None:
    """Take a record that is a message and nothing more. A file of these is one conversation."""
    entries = reader.state(_LooseMessages).entries
    is_item = "type" in record and is_block(record) and bool(entries)
    is_message = "lc" in record or reader.dialect.speaker(record) is not None
    is_item |= record.get("kind") in ("request", "response")
    if not (is_item or (is_message and record.keys() <= _MESSAGE_KEYS)):
        return None
    # The cells of a table are all text, and a bare `id` there may name a conversation.
    is_row = all(isinstance(value, str) for value in record.values()) and "type" not in record
    if "id" in reader.fields.paths or ("id" in record and is_row and not entries):
        return None
    entries.append(record)
    return ()
