"""Every format that `agentguard import` reads. To support a new one, add it to FORMATS.

A format names the keys that its records have, and a function that turns one record into whole
conversations or into steps. The store assembles steps into conversations.
"""

from __future__ import annotations

from collections.abc import Iterable

from agentguard.messages import Json
from agentguard.traces.formats import chats, otel, platforms, spans
from agentguard.traces.formats.records import CHAT_KEYS, Format, Item, RecordReader

_WRAPPERS = ("data", "runs", "traces", "spans", "post", "patch")


def _wrapped(record: Json) -> list[object]:
    return [record[name] for name in _WRAPPERS if isinstance(record.get(name), list)]


def _read_wrapped(record: Json, reader: RecordReader) -> Iterable[Item]:
    return reader.read(_wrapped(record))


FORMATS = [
    Format("chats", "|".join(CHAT_KEYS), chats.read_chat),
    Format(
        "OpenAI batch requests",
        "body",
        chats.read_batch_request,
        lambda record: isinstance(record["body"], dict) and "messages" in record["body"],
    ),
    Format("Chat Completions responses", "choices", chats.read_response),
    Format("Anthropic responses", "type", chats.read_response, lambda r: r["type"] == "message"),
    Format("OTLP", "|".join(spans.RESOURCES), otel.read_otlp),
    Format("Jaeger traces", "traceID spans", otel.read_jaeger),
    Format("LangSmith runs", "run_type|dotted_order", platforms.read_run),
    Format("spans", "spanId|span_id|context.span_id|context", otel.read_span, spans.is_span),
    Format("Langfuse observations", "id type traceId|trace_id", platforms.read_observation),
    Format("Langfuse traces", "trace", platforms.read_trace, lambda r: type(r["trace"]) is dict),
    Format("Langfuse traces", "observations", platforms.read_trace),
    Format("Langfuse traces", "id timestamp sessionId|session_id|projectId", platforms.read_trace),
    Format("lists of records", "|".join(_WRAPPERS), _read_wrapped, _wrapped),
]
"""The first format that fits a record reads it, so the more specific formats come first."""
