"""Files of OpenTelemetry spans. `spans` unwraps each span, and `conventions` interprets it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from agentguard.messages import Json
from agentguard.traces.conversation import Step
from agentguard.traces.faults import MALFORMED, attempt
from agentguard.traces.formats import spans
from agentguard.traces.formats.conventions import step_of
from agentguard.traces.formats.records import Item, RecordReader


def read_span(record: Json, reader: RecordReader) -> Iterable[Item]:
    """Read one span, as an SDK or Phoenix dumps it."""
    return [_span_step(record)]


def read_otlp(record: Json, reader: RecordReader) -> Iterable[Item]:
    """Read an OTLP JSON document."""
    return otlp_items(spans.otlp_scopes(record))


def read_jaeger(record: Json, reader: RecordReader) -> Iterator[Item]:
    """Read one trace of a Jaeger export."""
    resources = spans.jaeger_resources(record)
    for span in record["spans"]:
        yield attempt(lambda span: step_of(spans.jaeger_span(span, resources)), span)


def _span_step(record: Json, resource: Json | None = None) -> Step:
    return step_of(spans.span_of(record, resource))


def otlp_items(scopes: Iterable[spans.Scope]) -> Iterator[Item]:
    """Yield a step for each span, and for the log records of each span, in an OTLP request."""
    for records, logs, resource in scopes:
        yield from (attempt(_span_step, record, resource) for record in records)
        gathered: dict[tuple[str, str], spans.Span] = {}
        for record in logs:
            try:
                spans.add_event(gathered, record, resource)
            except MALFORMED as error:
                yield error
        yield from (attempt(step_of, span) for span in gathered.values())
