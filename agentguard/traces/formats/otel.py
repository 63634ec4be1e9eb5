"""Files of OpenTelemetry spans. `spans` unwraps each span, and `conventions` interprets it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from agentguard.messages import Json
from agentguard.traces.conversation import Step
from agentguard.traces.dialects import first_at, mapping, parsed_cell
from agentguard.traces.faults import MALFORMED, attempt
from agentguard.traces.formats import spans
from agentguard.traces.formats.conventions import SESSIONS, step_of
from agentguard.traces.formats.records import Item, RecordReader


def read_span(record: Json, reader: RecordReader) -> Iterable[Item] | None:
    """Read one span, as an SDK or Phoenix dumps it."""
    return [_span_step(record, reader)] if spans.is_span(record) else None


def read_otlp(record: Json, reader: RecordReader) -> Iterable[Item]:
    """Read an OTLP JSON document."""
    return otlp_items(spans.otlp_scopes(record), reader)


def read_jaeger(record: Json, reader: RecordReader) -> Iterator[Item]:
    """Read one trace of a Jaeger export."""
    resources = spans.jaeger_resources(record)
    for span in record["spans"]:
        yield attempt(lambda span: step_of(spans.jaeger_span(span, resources), reader), span)


def read_mlflow(record: Json, reader: RecordReader) -> Iterable[Item] | None:
    """Read an MLflow trace, or a row of `search_traces`, which has one under `trace`."""
    trace = mapping(record.get("trace")) or record
    if not isinstance(listed := first_at(trace, "data.spans"), list):
        return None
    metadata = mapping(parsed_cell(first_at(trace, "info.trace_metadata info.request_metadata")))
    session = reader.id_in(metadata, "id", SESSIONS)
    steps = [attempt(_span_step, span, reader) for span in listed]
    for step in steps:
        if isinstance(step, Step):
            step.session = step.session or session
    return steps


def _span_step(record: Json, reader: RecordReader, resource: Json | None = None) -> Step:
    return step_of(spans.span_of(record, resource), reader)


def otlp_items(scopes: Iterable[spans.Scope], reader: RecordReader) -> Iterator[Step | Exception]:
    """Yield a step for each span, and for the log records of each span, in an OTLP request."""
    for records, logs, resource in scopes:
        yield from (attempt(_span_step, record, reader, resource) for record in records)
        gathered: dict[tuple[str, str], spans.Span] = {}
        for record in logs:
            try:
                spans.add_event(gathered, record, resource)
            except MALFORMED as error:
                yield error
        yield from (attempt(step_of, span, reader) for span in gathered.values())
