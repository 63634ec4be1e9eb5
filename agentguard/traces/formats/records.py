"""Recognising a JSON record's format, and handing it to that format's adapter."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.traces.conversation import Conversation, Step, digest, stated_id
from agentguard.traces.dialects import decoded, first, read_messages
from agentguard.traces.dialects.calls import with_results_linked
from agentguard.traces.formats import platforms, spans
from agentguard.traces.formats.conventions import step_of
from agentguard.traces.formats.sheets import cell_id
from agentguard.traces.formats.times import seconds_of

Item = Conversation | Step | Exception
"""An exception stands for a record, or one span of it, that could not be read."""

MALFORMED = (
    ValueError,
    TypeError,
    KeyError,
    AttributeError,
    IndexError,
    RecursionError,
    OverflowError,
)
_CHATS = ("messages", "conversations", "conversation")
_LONGEST_DURATION = 1e8
_IDS = ("id", "conversation_id", "session_id", "thread_id")
_WRAPPERS = ("data", "runs", "traces", "spans", "post", "patch")


def attempt(read: Callable[..., Conversation | Step], *arguments: Any) -> Item:
    try:
        return read(*arguments)
    except MALFORMED as error:
        return error


def _span_step(record: Json, resource: Json | None = None) -> Step:
    return step_of(spans.span_of(record, resource))


def otlp_items(scopes: Iterable[spans.Scope]) -> Iterator[Item]:
    for records, logs, resource in scopes:
        yield from (attempt(_span_step, record, resource) for record in records)
        gathered: dict[tuple[str, str], spans.Span] = {}
        for record in logs:
            try:
                spans.add_event(gathered, record, resource)
            except MALFORMED as error:
                yield error
        yield from (attempt(step_of, span) for span in gathered.values())


def _is_message(value: Any) -> bool:
    """A list that begins with one is a chat. Any other list holds records."""
    has_speaker = isinstance(value, dict) and bool(first(value, "role", "from"))
    return has_speaker and value.keys().isdisjoint(_CHATS)


def _is_chat(value: Any) -> bool:
    return isinstance(value, dict) and any(isinstance(value.get(name), list) for name in _CHATS)


class Records:
    """Reads the records of one file."""

    def __init__(self) -> None:
        self._runs = platforms.Runs()
        self._copies: Counter[str] = Counter()

    def read(self, record: Any) -> Iterator[Item]:
        try:
            yield from self._read(record)
        except MALFORMED as error:
            yield error

    def finish(self) -> Iterator[Item]:
        return (attempt(platforms.run_step, run) for run in self._runs.unfinished())

    def _read(self, record: Any) -> Iterator[Item]:
        if isinstance(record, list):
            for inner in [{"messages": record}] if record and _is_message(record[0]) else record:
                yield from self.read(inner)
        elif not isinstance(record, dict):
            raise InputError(f"a record must be a JSON object, not {record!r:.40}")
        elif listing := next((name for name in _CHATS if name in record), None):
            listed = record[listing]
            is_wrapper = isinstance(listed, list) and listed and _is_chat(listed[0])
            yield from self.read(listed) if is_wrapper else [self._chat(record)]
        elif isinstance(record.get("body"), dict) and "messages" in record["body"]:
            yield self._chat({"id": record.get("custom_id"), **record["body"]})
        elif record.get("type") == "message" or "choices" in record:
            yield self._chat(
                {"id": record.get("id"), "messages": read_messages(record, "assistant")}
            )
        elif any(name in record for name in spans.RESOURCES):
            yield from otlp_items(spans.otlp_scopes(record))
        elif "traceID" in record and "spans" in record:
            resources = spans.jaeger_resources(record)
            for span in record["spans"]:
                yield attempt(lambda span=span: step_of(spans.jaeger_span(span, resources)))
        elif platforms.is_run(record):
            yield from (attempt(platforms.run_step, run) for run in self._runs.add(record))
        elif spans.is_span(record):
            yield _span_step(record)
        elif platforms.is_observation(record):
            yield platforms.observation(record)
        elif isinstance(record.get("trace"), dict):
            yield from self.read(
                record["trace"] | {k: record[k] for k in record if k == "observations"}
            )
        elif platforms.is_langfuse_trace(record):
            yield platforms.langfuse_trace(record)
            # Langfuse's listing gives only the observations' ids.
            inner = (entry for entry in record.get("observations") or () if isinstance(entry, dict))
            yield from (
                attempt(platforms.observation, {"traceId": record["id"], **o}) for o in inner
            )
        elif lists := [record[name] for name in _WRAPPERS if isinstance(record.get(name), list)]:
            yield from self.read(lists)
        elif record:
            names = ", ".join(list(record)[:6])
            raise InputError(f"no known format has the keys {names:.100}: a chat needs `messages`")

    def _chat(self, record: Json) -> Conversation:
        extras = dict(record)
        listed = decoded(extras.pop(next(name for name in _CHATS if name in record)))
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
            self._copies[id := digest([messages, extras])] += 1
            id += f"-{self._copies[id]}" if self._copies[id] > 1 else ""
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
