"""Records that each hold a whole conversation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.traces.conversation import Conversation, digest, stated_id
from agentguard.traces.dialects import decoded, first, read_messages
from agentguard.traces.dialects.calls import with_results_linked
from agentguard.traces.faults import MALFORMED
from agentguard.traces.files.sheets import cell_id
from agentguard.traces.formats.records import CHAT_KEYS, FileState, Item, RecordReader
from agentguard.traces.formats.times import seconds_of

_LONGEST_DURATION = 1e8
_IDS = ("id", "conversation_id", "session_id", "thread_id")


class _Copies(FileState):
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()


def read_chat(record: Json, reader: RecordReader) -> Iterable[Item]:
    """Read a record that lists its messages, or that lists several such records."""
    listed = record[next(name for name in CHAT_KEYS if name in record)]
    inner = listed[0] if isinstance(listed, list) and listed else None
    if isinstance(inner, dict) and any(isinstance(inner.get(name), list) for name in CHAT_KEYS):
        return reader.read(listed)
    return [_chat(record, reader)]


def read_batch_request(record: Json, reader: RecordReader) -> Iterable[Item]:
    """Read one line of an OpenAI batch file."""
    return [_chat({"id": record.get("custom_id"), **record["body"]}, reader)]


def read_response(record: Json, reader: RecordReader) -> Iterable[Item]:
    """Read a provider's response body as a conversation of its own."""
    return [_chat({"id": record.get("id"), "messages": read_messages(record, "assistant")}, reader)]


def _chat(record: Json, reader: RecordReader) -> Conversation:
    extras = dict(record)
    listed = decoded(extras.pop(next(name for name in CHAT_KEYS if name in record)))
    if not isinstance(listed, list) or not listed:
        raise InputError("`messages` must be a list of at least one message")
    id = first(record, *_IDS)
    if id is None:
        owners = {stated_id(first(m, *_IDS[1:])) for m in listed if isinstance(m, dict)}
        if len(owners - {None}) > 1:
            raise InputError("these messages are of several conversations: save them as CSV")
    messages = []
    for number, entry in enumerate(listed, 1):
        if not isinstance(entry, dict | list) or not (read := read_messages(entry, "user")):
            raise InputError(f"message {number} has no role or no content")
        messages += read
    response = extras if "choices" in extras else extras.get("response")
    if isinstance(response, dict) and messages[-1]["role"] != "assistant":
        messages += read_messages(response, "assistant")
    if system := extras.pop("system", None):
        messages[:0] = read_messages(system, "system")
    if "tools" in extras:
        extras["tools"] = decoded(extras["tools"])
    if isinstance(id, float):
        id = cell_id(str(id))
    elif id is None:
        # Two people can have the same conversation, and both count.
        copies = reader.state(_Copies).counts
        copies[id := digest([messages, extras])] += 1
        id += f"-{copies[id]}" if copies[id] > 1 else ""
    extras.pop("id", None)
    version = extras.pop("agent_version", None)
    conversation = Conversation(str(id), with_results_linked(messages), extras)
    conversation.version = None if version is None else str(version)
    with suppress(*MALFORMED):  # A field that is not a time stays among the extras.
        started = seconds_of(first(extras, "started", "timestamp", "created_at", "date"))
        if not started and (moment := seconds_of(extras.get("time"))):
            started = moment if moment > _LONGEST_DURATION else None
        ended = seconds_of(extras.get("ended")) or started
        conversation.started, conversation.ended = started, ended
        conversation.extras = {k: v for k, v in extras.items() if k not in ("started", "ended")}
    return conversation
