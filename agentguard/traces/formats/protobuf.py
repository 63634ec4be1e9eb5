"""OTLP requests in protobuf: bounding the memory that parsing takes, and reading the spans."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

from agentguard.messages import Json
from agentguard.traces.dialects.values import MAX_DEPTH
from agentguard.traces.formats.spans import Scope

# Roughly in proportion to the memory that each takes once it is read. A plain field weighs 1.
_WEIGHTS = {"AnyValue": 1, "KeyValue": 3}
_OTHER_MESSAGE = 12
_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}

_Layout = dict[int, tuple[int, "_Layout"]]
"""For the tag of each field that holds a message, its weight and its own layout."""


def is_heavier(body: bytes, descriptor: Any, limit: int) -> bool:
    """Return whether a request's weight, an estimate of its memory once parsed, is over `limit`.

    The fields are counted without parsing them. A limit on bytes cannot do this job: 8 MiB of empty
    spans parse to 700 MiB, and an ordinary batch of long histories is larger than 8 MiB.
    """
    if len(body) / 2 * _OTHER_MESSAGE <= limit:
        return False
    at, end, layout, total = 0, len(body), _layout(descriptor, {}), 0
    outer: list[tuple[int, _Layout]] = []
    while total <= limit:
        while at >= end:
            if not outer:
                return False
            end, layout = outer.pop()
        tag, at = (body[at], at + 1) if body[at] < 128 else _varint(body, at)
        kind, weight = tag & 7, 1
        if kind in (_VARINT, _SIZED):
            size, at = (body[at], at + 1) if body[at] < 128 else _varint(body, at)
            if tag not in layout:
                at += size if kind == _SIZED else 0
            elif size:
                outer.append((end, layout))
                end, (weight, layout) = at + size, layout[tag]
            else:
                weight = _OTHER_MESSAGE  # Real requests have few empty messages.
        elif kind in _FIXED_SIZES:
            at += _FIXED_SIZES[kind]
        else:
            raise ValueError("a field is of no known kind")
        if len(outer) > MAX_DEPTH or end > len(body):
            raise ValueError("it is cut short, or nested too deeply")
        total += weight
    return True


def _layout(descriptor: Any, known: dict[str, _Layout]) -> _Layout:
    if descriptor.full_name not in known:
        layout = known[descriptor.full_name] = {}
        for field in descriptor.fields:
            if inner := field.message_type:
                weight = _WEIGHTS.get(inner.name, _OTHER_MESSAGE)
                layout[field.number << 3 | _SIZED] = weight, _layout(inner, known)
    return known[descriptor.full_name]


def _varint(body: bytes, start: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(body[start : start + 10]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, start + place + 1
    raise ValueError("a number does not end")


def scopes_of(request: Any) -> Iterator[Scope]:
    """Yield a parsed request's scopes in the shape of OTLP JSON.

    Only the fields in use are converted, because protobuf's `MessageToDict` is many times slower.
    """
    for group in getattr(request, "resource_spans", ()):
        resource = _attributes(group.resource.attributes)
        yield from ((map(_span, scope.spans), (), resource) for scope in group.scope_spans)
    for group in getattr(request, "resource_logs", ()):
        resource = _attributes(group.resource.attributes)
        yield from (((), map(_log, scope.log_records), resource) for scope in group.scope_logs)


def count_of(request: Any) -> int:
    """Return how many spans or log records a parsed request holds."""
    spans = (s.spans for g in getattr(request, "resource_spans", ()) for s in g.scope_spans)
    logs = (s.log_records for g in getattr(request, "resource_logs", ()) for s in g.scope_logs)
    return sum(map(len, chain(spans, logs)))


def _span(span: Any) -> Json:
    return {
        "traceId": span.trace_id.hex(),
        "spanId": span.span_id.hex(),
        "parentSpanId": span.parent_span_id.hex(),
        "name": span.name,
        "startTimeUnixNano": span.start_time_unix_nano,
        "endTimeUnixNano": span.end_time_unix_nano,
        "attributes": _attributes(span.attributes),
        "events": ({"name": e.name, "attributes": _attributes(e.attributes)} for e in span.events),
    }


def _log(record: Any) -> Json:
    return {
        "traceId": record.trace_id.hex(),
        "spanId": record.span_id.hex(),
        "eventName": record.event_name,
        "timeUnixNano": record.time_unix_nano,
        "observedTimeUnixNano": record.observed_time_unix_nano,
        "attributes": _attributes(record.attributes),
        "body": {"plainValue": _value(record.body)},  # Wrapped as OTLP JSON wraps a value.
    }


def _attributes(pairs: Any) -> Json:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(typed: Any) -> Any:
    kind = typed.WhichOneof("value")
    if kind == "array_value":
        return list(map(_value, typed.array_value.values))
    if kind == "kvlist_value":
        return _attributes(typed.kvlist_value.values)
    return None if kind in (None, "bytes_value") else getattr(typed, kind)
