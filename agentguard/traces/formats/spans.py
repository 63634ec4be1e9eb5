"""The wrappers that OpenTelemetry spans and log records come in: OTLP, Tempo, Jaeger and dumps."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from agentguard.messages import Json
from agentguard.traces.dialects import decoded, first, mapping, parsed_cell
from agentguard.traces.formats.times import seconds_of

RESOURCES = ("resourceSpans", "resource_spans", "batches", "resourceLogs", "resource_logs")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "scopeLogs", "scope_logs")
_LOG_TIMES = ("timeUnixNano", "time_unix_nano", "observedTimeUnixNano", "observed_time_unix_nano")
_NESTED = ("llm", "openinference", "input", "output", "session", "tool")
_LONGEST_NAME = 256
_BASE64_ID = re.compile(r"[\w+/]{22}==|[\w+/]{11}=")

Scope = tuple[Iterable[Json], Iterable[Json], Json]
"""Spans, log records, and their resource's attributes."""


@dataclass(slots=True)
class Span:
    """A span, with its attributes as plain values, whichever wrapper it came in."""

    trace: str
    id: str
    start: float | None
    end: float | None
    attributes: Json
    name: str = ""
    is_root: bool = False
    events: list[tuple[str, Json]] = field(default_factory=list)
    resource: Json = field(default_factory=dict)


def _value(typed: Any) -> Any:
    if not isinstance(typed, dict):
        return typed
    for kind, value in typed.items():
        if kind in ("arrayValue", "array_value"):
            return [_value(item) for item in value.get("values", ())]
        if kind in ("kvlistValue", "kvlist_value"):
            return _pairs(value.get("values"))
        if kind.endswith(("Value", "_value")):
            return int(value) if kind.startswith("int") else value
    return typed or None


def _pairs(attributes: Any) -> Json:
    if isinstance(attributes, dict):
        return attributes
    return {pair["key"]: _value(pair.get("value")) for pair in attributes or ()}


def _flat(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Flatten nested attributes to dotted names. Phoenix exports them nested."""
    is_nested = path.startswith(_NESTED) and not path.endswith((".value", "arguments", "schema"))
    # Every member repeats the path, so a long one is left whole.
    if isinstance(value, dict | list) and (is_nested or not path) and len(path) < _LONGEST_NAME:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flat(item, f"{path}.{key}" if path else str(key))
    else:
        yield path, value


def _id(value: Any) -> str:
    """Return a trace or span id as hex. Some exporters write base64, and some add 0x."""
    text = str(value or "")
    if _BASE64_ID.fullmatch(text):
        return base64.b64decode(text).hex()
    return text.lower().removeprefix("0x")


def _nanoseconds(value: Any) -> float | None:
    return None if value in (None, "") else seconds_of(int(value) / 1e9) or None


def is_span(record: Json) -> bool:
    """Return whether a record has the ids of a span and of its trace."""
    ids = mapping(record.get("context")) or record
    has_trace = not ids.keys().isdisjoint(("traceId", "trace_id", "context.trace_id"))
    return has_trace and bool(first(ids, "spanId", "span_id", "context.span_id"))


def span_of(record: Json, resource: Json | None = None) -> Span:
    """Read a span from OTLP JSON or from a dump. `resource` has its resource's attributes."""
    ids = mapping(record.get("context")) or record
    trace = _id(first(ids, "traceId", "trace_id", "context.trace_id"))
    id = _id(first(ids, "spanId", "span_id", "context.span_id"))
    if not trace or not id:
        raise ValueError("a span has no trace id or no span id")
    columns = {
        name[11:]: parsed_cell(value) if name.endswith(("messages", "tools")) else value
        for name, value in record.items()
        if name.startswith("attributes.") and value not in (None, "")
    }
    own, attributes = (
        mapping(record.get("resource")),
        _pairs(parsed_cell(record.get("attributes"))) or columns,
    )
    if "span_kind" in record or "openinference" in attributes or columns:
        attributes = {"openinference.span.kind": record.get("span_kind"), **dict(_flat(attributes))}
    if "mlflow.spanType" in attributes:  # MLflow writes every value as JSON text.
        attributes = {name: None if v == "null" else decoded(v) for name, v in attributes.items()}
    events = parsed_cell(record.get("events")) or ()
    return Span(
        trace,
        id,
        _nanoseconds(first(record, "startTimeUnixNano", "start_time_unix_nano"))
        or seconds_of(first(record, "start_time", "startTime")),
        _nanoseconds(first(record, "endTimeUnixNano", "end_time_unix_nano"))
        or seconds_of(first(record, "end_time", "endTime")),
        attributes,
        str(record.get("name") or ""),
        not first(record, "parentSpanId", "parent_span_id", "parent_id"),
        [(e.get("name") or "", _pairs(e.get("attributes"))) for e in events],
        resource or _pairs(own.get("attributes")),
    )


def otlp_scopes(document: Json) -> Iterator[tuple[list[Json], list[Json], Json]]:
    """Yield the spans, log records and resource attributes of each scope in OTLP JSON."""
    for group in first(document, *RESOURCES) or ():
        resource = _pairs((group.get("resource") or {}).get("attributes"))
        for scope in first(group, *_SCOPES) or ():
            yield (
                scope.get("spans") or [],
                first(scope, "logRecords", "log_records") or [],
                resource,
            )


def add_event(spans: dict[tuple[str, str], Span], record: Json, resource: Json) -> None:
    """Add a GenAI log record to `spans`, as an event of the span that it names."""
    attributes = _pairs(record.get("attributes"))
    name = str(first(record, "eventName", "event_name") or attributes.get("event.name") or "")
    if not name.startswith("gen_ai."):
        return
    time = next(filter(None, (_nanoseconds(record.get(key)) for key in _LOG_TIMES)), None)
    trace, id = _id(first(record, "traceId", "trace_id")), _id(first(record, "spanId", "span_id"))
    if not trace:
        raise ValueError("a GenAI event belongs to no trace")
    body = decoded(_value(record.get("body")))
    fields = body if isinstance(body, dict) else {"content": body} if body else {}
    new = Span(trace, f"{id} {time} {name}", time, time, {}, resource=resource)
    span = spans.setdefault((trace, id), new)
    span.attributes |= attributes
    span.events.append((name, attributes | fields))


def jaeger_resources(trace: Json) -> dict[str, Json]:
    """Return the attributes of each process in a Jaeger trace, by process id."""
    return {
        id: _pairs(process.get("tags")) for id, process in (trace.get("processes") or {}).items()
    }


def jaeger_span(record: Json, resources: dict[str, Json]) -> Span:
    """Read one span of a Jaeger trace."""
    start = record["startTime"] / 1e6
    logs = [_pairs(log.get("fields")) for log in record.get("logs") or ()]
    return Span(
        _id(record["traceID"]),
        _id(record["spanID"]),
        seconds_of(start),
        seconds_of(start + record.get("duration", 0) / 1e6),
        _pairs(record.get("tags")),
        record.get("operationName", ""),
        not record.get("references"),
        [(str(fields.get("event", "")), fields) for fields in logs],
        resources.get(record.get("processID", ""), {}),
    )
