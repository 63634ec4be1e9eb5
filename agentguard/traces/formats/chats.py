"""Records that each hold a whole conversation."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.traces.conversation import Conversation, digest, stated_id
from agentguard.traces.dialects import decoded, first, first_at, parsed_cell, result_of, value_at
from agentguard.traces.dialects.blocks import is_block
from agentguard.traces.dialects.calls import with_results_linked
from agentguard.traces.dialects.printed import transcript_messages
from agentguard.traces.dialects.spellings import SYSTEM_KEYS
from agentguard.traces.faults import MALFORMED
from agentguard.traces.files.sheets import cell_id, columns_in
from agentguard.traces.formats.records import CHAT_KEYS, FileState, Item, RecordReader
from agentguard.traces.formats.rows import PAIR_COLUMNS, cell_messages
from agentguard.traces.formats.times import seconds_of

_LONGEST_DURATION = 1e8
_OWNERS = ("conversation_id", "session_id", "thread_id")
_IDS = f"id {' '.join(_OWNERS)} conversationId sessionId threadId chat_id dialogue_id uuid"
_REPLIES = "response.body response response_body completion reply"
_ENCODED_CHAT = re.compile(
    r"""\s*["\\]*(?:\[\w*Message\(|[\[{].{0,2000}?['"](?:role|from|speaker|sender)\\*['"]\s*:)""",
    re.S,
)


class _Copies(FileState):
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()


@dataclass(frozen=True)
class ChatLayout:
    """Where a record that holds a whole conversation has its parts.

    Each attribute that names fields lists dotted paths, separated by spaces. The first path that
    has a value counts. The record's other fields are kept as the conversation's extras.

    Attributes:
        messages: The list of messages.
        id: The conversation's id.
        started: The time of its first message.
        ended: The time of its last message.
        system: Instructions that are kept apart from the messages.
        parts: For a list whose members each hold several messages: the path of each message in a
            member, and its role. The role "call" is for tool calls, and "tool" for their results.
            The path "" is the member itself.
        skips: Returns whether a member of the list is no part of the conversation.
        needs: A path that must have a value, if the keys do not tell the format from others.
        unused: Keys that are not kept, because they repeat the messages at length.
    """

    messages: str
    id: str = _IDS
    started: str = "started timestamp created_at date createdAt created start_time"
    ended: str = "ended"
    system: str = "system"
    parts: Mapping[str, str] = field(default_factory=dict)
    skips: Callable[[Json], object] | None = None
    needs: str = ""
    unused: str = ""

    def __call__(self, record: Json, reader: RecordReader) -> Iterable[Item] | None:
        if self.needs and not first_at(record, self.needs):
            return None
        listed = parsed_cell(first_at(record, self.messages))
        return [self.read(record, listed, reader)] if isinstance(listed, list) else None

    def read(self, record: Json, listed: Any, reader: RecordReader) -> Conversation:
        """Return the conversation of a record whose messages are `listed`."""
        messages = self._messages(listed, reader)
        taken = [self.messages.split(".")[0], "id", "agent_version", *self.unused.split()]
        taken += [self.messages, *self.system.split()]
        extras = {key: value for key, value in record.items() if key not in taken}
        if messages[-1]["role"] != "assistant":
            is_response = isinstance(value_at(record, "choices.0"), dict)
            reply = record if is_response else reader.fields.get(record, "reply", _REPLIES)
            messages += cell_messages(reply, "assistant", reader.dialect)
        if system := first_at(record, self.system):
            messages[:0] = [
                m | {"role": "system"} for m in reader.dialect.messages(system, "system")
            ]
        if "tools" in extras:
            extras["tools"] = decoded(extras["tools"])
        id = self._id(record, listed, reader)
        if id is None:
            # Two people can have the same conversation, and both count.
            copies = reader.state(_Copies).counts
            copies[id := digest([messages, extras])] += 1
            id += f"-{copies[id]}" if copies[id] > 1 else ""
        conversation = Conversation(id, with_results_linked(messages), extras)
        version = reader.fields.get(record, "version", "agent_version version")
        conversation.version = None if version is None else str(version)
        with suppress(*MALFORMED):  # A field that is not a time stays among the extras.
            day_first = reader.options.day_first
            started = seconds_of(reader.fields.get(record, "time", self.started), day_first)
            if not started and (moment := seconds_of(extras.get("time"), day_first)):
                started = moment if moment > _LONGEST_DURATION else None
            ended = seconds_of(first_at(record, self.ended), day_first) or started
            conversation.started, conversation.ended = started, ended
            conversation.extras = {k: v for k, v in extras.items() if k not in ("started", "ended")}
        return conversation

    def _id(self, record: Json, listed: Any, reader: RecordReader) -> str | None:
        if (id := reader.fields.get(record, "id", self.id)) is not None:
            return cell_id(str(id)) if str(id).endswith(".0") else str(id)
        owners = {stated_id(first(m, *_OWNERS)) for m in listed if isinstance(m, dict)}
        if len(owners - {None}) > 1:
            raise InputError("these messages are of several conversations: save one on each line")
        return None

    def _messages(self, listed: Any, reader: RecordReader) -> list[Json]:
        dialect = reader.dialect
        messages = transcript_messages(listed, dialect.role) if isinstance(listed, str) else []
        for number, entry in enumerate(listed if isinstance(listed, list) else (), 1):
            if self.skips and self.skips(entry):
                continue
            if self.parts:
                messages += _parts(entry, self.parts, reader)
            elif type(entry) is dict and "role" in entry:
                messages += dialect.entry(entry, "user", messages)
            elif read := _unusual_entry(entry, messages, reader):
                messages += read
            elif not (isinstance(entry, dict) and "type" in entry and is_block(entry)):
                keys = f" (its keys: {', '.join(entry):.100})" if isinstance(entry, dict) else ""
                cure = "give --column role=KEY and --column text=KEY"
                raise InputError(f"message {number} has no role or no content{keys}: {cure}")
        if not messages:
            raise InputError(f"`{self.messages}` must be a list of at least one message")
        return messages


def _parts(entry: Any, parts: Mapping[str, str], reader: RecordReader) -> Iterator[Json]:
    for path, role in parts.items():
        if not (value := value_at(entry, path)):
            continue
        if role == "tool":
            yield from map(result_of, value)
        else:
            value = {"role": role, "content": value} if role == "call" else value
            yield from reader.dialect.messages(value, role)


def _unusual_entry(entry: Any, before: list[Json], reader: RecordReader) -> list[Json]:
    """Read a member of a chat that has no `role`. It may be a request together with its reply."""
    dialect, entry = reader.dialect, decoded(entry)
    pair = None
    if isinstance(entry, dict) and dialect.speaker(entry) is None:
        keys = columns_in(entry, PAIR_COLUMNS)
        pair = [reader.fields.get(entry, m) or entry.get(keys.get(m)) for m in PAIR_COLUMNS]
        pair = pair if len(keys) == 2 or all(pair) else None
        if not pair and "text" in entry and "type" not in entry:
            return []  # The speaker is under a key that is not known.
    elif isinstance(entry, list) and len(entry) == 2 and not dialect.role(entry[0]):
        pair = entry if isinstance(entry[0], str) else None
    if pair:
        return [message for side in dialect.exchange(*pair) for message in side]
    messages = dialect.entry(entry, "user", before)
    return [] if messages == [{"role": "user", "content": entry}] else messages


def holds_chat(value: Any, reader: RecordReader) -> bool:
    """Return whether a field is a list of messages, also if it is encoded or a transcript."""
    if isinstance(value, str):
        return bool(_ENCODED_CHAT.match(value) or transcript_messages(value, reader.dialect.role))
    opening = value[0] if isinstance(value, list) and value else None
    if not isinstance(opening, dict):
        return False
    return reader.dialect.speaker(opening) is not None or "lc" in opening or "parts" in opening


def _read_at(path: str, value: Any, record: Json, reader: RecordReader) -> Iterable[Item]:
    listed = parsed_cell(value)
    if isinstance(listed, dict):  # A cell can hold a whole request.
        listed = reader.dialect.messages(listed, "user")
    system = "system" if path in CHAT_KEYS else SYSTEM_KEYS
    conversation = ChatLayout(path, system=system).read(record, listed, reader)
    reader.text_use.add(record, conversation.messages)
    return [conversation]


def read_named_chat(record: Json, reader: RecordReader) -> Iterable[Item] | None:
    """Read a record whose messages are where the user said with --column messages=PATH."""
    path, value = reader.fields.paths["messages"], reader.fields.get(record, "messages")
    if not value and path not in record:
        return None
    return _read_at(path, value, record, reader)


def read_chat(record: Json, reader: RecordReader) -> Iterable[Item] | None:
    """Read a record that has its messages under a usual key, or that lists other records there."""
    key = next(name for name in CHAT_KEYS if name in record)
    listed = record[key]
    opening = listed[0] if isinstance(listed, list) and listed else None
    if isinstance(opening, dict):
        lists_chats = "role" not in opening and any(holds_chat(v, reader) for v in opening.values())
        lists_rows = first(opening, *_OWNERS) and first_at(record, _IDS) is None
        lists_chats |= any(isinstance(opening.get(name), list) for name in CHAT_KEYS)
        if lists_rows or (lists_chats and reader.dialect.speaker(opening) is None):
            return reader.read(listed)
    if isinstance(listed, list) or holds_chat(listed, reader):
        return _read_at(key, listed, record, reader)
    return None


def read_any_chat(record: Json, reader: RecordReader) -> Iterable[Item] | None:
    """Read a record that has exactly one list of messages, under any key and at any depth."""
    found = dict(_chats_in(record, reader))
    if len(found) > 1:
        raise InputError(
            f"the fields {', '.join(islice(found, 5))} all hold messages: "
            f"choose one, as in --column messages={next(iter(found))}"
        )
    if not found and (key := next((name for name in CHAT_KEYS[:2] if name in record), None)):
        found = {key: record[key]} if not isinstance(record[key], dict) else {}
    return _read_at(*found.popitem(), record, reader) if found else None


def _chats_in(record: Json, reader: RecordReader, path: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if holds_chat(value, reader):
            yield path + key, value
        elif isinstance(value, dict) and path.count(".") < 3:
            yield from _chats_in(value, reader, f"{path}{key}.")


def read_response(record: Json, reader: RecordReader) -> Iterable[Item] | None:
    """Read a provider's response body as a conversation of its own."""
    is_completion = isinstance(value_at(record, "choices.0"), dict)
    is_message = record.get("type") == "message" and "model" in record
    if not (is_completion or is_message or record.get("object") == "response"):
        return None
    messages = reader.dialect.messages(record, "assistant")
    return [ChatLayout("messages").read({"id": record.get("id")}, messages, reader)]


def read_batch_request(record: Json, reader: RecordReader) -> Iterable[Item] | None:
    """Read one line of an OpenAI batch file."""
    if not isinstance(body := record["body"], dict) or "messages" not in body:
        return None
    return read_chat({"id": record.get("custom_id"), **body}, reader)
