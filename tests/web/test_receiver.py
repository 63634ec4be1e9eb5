import gzip
import json
import socket
import zlib

import httpx2
import pytest
from opentelemetry._logs import LogRecord
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from agentguard import Guard, Store
from agentguard.traces.formats.protobuf import is_heavier
from agentguard.web import build_app, receiver, requests
from testkit.chats import otlp, outline, says, span, texts, user
from testkit.provider import served

AGENT = {"authorization": "Bearer agent"}
JSON = AGENT | {"content-type": "application/json"}
PROTOBUF = AGENT | {"content-type": "application/x-protobuf"}
ONE = otlp(span(1, 1, 0, [user("hi")], says("Hello")))


@pytest.fixture
def url(store):
    with served(build_app(Guard(store=store), "agent", "operator")) as address:
        yield address


@pytest.mark.parametrize("packing", list(Compression))
def test_a_real_exporter_is_received_though_only_the_root_names_the_conversation(
    url, store, packing
):
    provider = TracerProvider()
    exporter = OTLPSpanExporter(f"{url}/traces", headers=AGENT, compression=packing)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("app")
    for text in ("one", "two"):
        with tracer.start_as_current_span("turn", attributes={"session.id": "s"}):
            said = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": text}
            tracer.start_span("chat", attributes=said | {"gen_ai.completion.0.content": "ok"}).end()
    assert [(c.id, texts(c)) for c in store.conversations()] == [("s", ["one", "ok", "two", "ok"])]


def test_events_sent_as_logs_one_by_one_make_a_conversation(url, store):
    provider = LoggerProvider()
    provider.add_log_record_processor(
        SimpleLogRecordProcessor(OTLPLogExporter(f"{url}/logs", headers=AGENT))
    )
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    opening = [("system.message", {"content": "Be brief."}), ("user.message", {"content": "hi"})]
    later = [
        ("assistant.message", {"tool_calls": [call]}),
        ("tool.message", {"id": "c", "content": "1"}),
    ]
    tracer = TracerProvider().get_tracer("app")
    with tracer.start_as_current_span("run"):
        for events in (
            [*opening, ("choice", {"message": {"tool_calls": [call]}})],
            [*opening, *later, ("choice", {"message": {"content": "One."}})],
        ):
            with tracer.start_as_current_span("chat"):
                for name, body in events:
                    provider.get_logger("app").emit(
                        LogRecord(event_name=f"gen_ai.{name}", body=body)
                    )
    assert [outline(c.messages) for c in store.conversations()] == ["s u a[f] t a"]


def test_json_is_stored_once_and_a_bad_span_is_a_partial_success(url, store):
    body = otlp(*ONE["resourceSpans"][0]["scopeSpans"][0]["spans"], {"name": "no ids"})
    for _ in range(2):
        answer = httpx2.post(f"{url}/traces", json=body, headers=AGENT)
        assert answer.json()["partialSuccess"]["rejectedSpans"] == "1"
    assert list(map(texts, store.conversations())) == [["hi", "Hello"]]
    assert httpx2.post(f"{url}/traces", json={}, headers=AGENT).json() == {}


def test_one_bad_log_record_does_not_cost_the_batch(lite):
    good = {"traceId": "1", "eventName": "gen_ai.user.message", "body": {"stringValue": "hi"}}
    body = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"attributes": 3}, good]}]}]}
    with served(build_app(Guard(store=lite), "agent")) as url:
        answer = httpx2.post(f"{url}/logs", json=body, headers=AGENT).json()
    assert answer["partialSuccess"]["rejectedLogRecords"] == "1"
    assert list(map(texts, lite.conversations())) == [["hi"]]


def test_a_sender_that_stalls_gives_up_its_place(lite, monkeypatch):
    monkeypatch.setattr(receiver, "MAX_AT_ONCE", 1)
    monkeypatch.setattr(requests, "MAX_BODY_SECONDS", 0.5)
    headers = "".join(f"{name}: {value}\r\n" for name, value in JSON.items())
    opening = f"POST /v1/traces HTTP/1.1\r\nhost: x\r\n{headers}content-length: 9\r\n\r\n"
    with served(build_app(Guard(store=lite), "agent")) as url:
        with socket.create_connection(("127.0.0.1", httpx2.URL(url).port), 30) as stalled:
            stalled.sendall(opening.encode())
            assert stalled.recv(12) == b"HTTP/1.1 408"
        assert httpx2.post(f"{url}/traces", json=ONE, headers=AGENT).status_code == 200


def fields_under(descriptor, above=()):
    """The way to each field that holds a message."""
    for field in descriptor.fields:
        if field.message_type and field not in above:
            yield *above, field
            yield from fields_under(field.message_type, (*above, field))


def padded(number):
    """In more bytes than it needs, which protobuf allows."""
    return bytes([number & 127 | 128, number >> 7 & 127 | 128, number >> 14])


def test_too_many_of_any_part_are_refused_unparsed(lite, monkeypatch):
    monkeypatch.setattr(receiver, "MAX_WEIGHT", 1000, raising=False)
    kinds = {"traces": ExportTraceServiceRequest, "logs": ExportLogsServiceRequest}
    with served(build_app(Guard(store=lite), "agent")) as url, httpx2.Client() as client:
        for path, request in kinds.items():
            ways = {way[-1]: way for way in fields_under(request.DESCRIPTOR)}
            for *outer, last in ways.values():
                for count, status in ((2, 200), (100, 413)):
                    body = (padded(last.number << 3 | 2) + b"\0") * count
                    for field in reversed(outer):
                        body = padded(field.number << 3 | 2) + padded(len(body)) + body
                    answer = client.post(f"{url}/{path}", content=body, headers=PROTOBUF)
                    assert answer.status_code == status, last.full_name


@pytest.mark.parametrize("filling", ["attributes", "text", "embedding"])
def test_an_honest_batch_of_the_largest_size_is_light_enough(filling):
    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    one = spans.add(trace_id=b"t" * 16, span_id=b"s" * 8, name="GET", kind=2, status={})
    one.start_time_unix_nano = one.end_time_unix_nano = 2**60
    if filling == "attributes":
        for number in range(10):
            one.attributes.add(key=f"http.attribute.{number}").value.string_value = "a value"
    elif filling == "text":
        one.attributes.add(key="text").value.string_value = "Z\0j\0\n\0\x12\0" * 1000
    else:
        values = one.attributes.add(key="embedding.vector").value.array_value.values
        for _ in range(1536):
            values.add(double_value=0.5)
    spans.extend([one] * 9)
    body = request.SerializeToString()
    share = len(body) / requests.MAX_BODY_BYTES
    assert not is_heavier(body, request.DESCRIPTOR, share * receiver.MAX_WEIGHT)


def test_what_cannot_be_stored_is_not_answered_200(tmp_path, monkeypatch):
    monkeypatch.setattr(receiver, "MAX_BODY_BYTES", 10_000)
    monkeypatch.setattr(receiver, "MAX_SPANS", 1)
    monkeypatch.setattr(receiver, "MAX_CONTAINERS", 100)
    two = {"resourceSpans": ONE["resourceSpans"] * 2}
    down = Store(f"postgresql://me@/db?host={tmp_path}")
    whole = json.dumps(ONE).encode()
    cases = [
        (whole, JSON, 503),
        (whole, {"content-type": "application/json"}, 401),
        (whole, AGENT | {"content-type": "text/plain"}, 415),
        (b"[1]", JSON, 400),
        (b'{"resourceSpans": 3}', JSON, 400),
        (b"\xff\xff", PROTOBUF, 400),
        (zlib.compress(whole)[:-8], JSON | {"content-encoding": "deflate"}, 400),
        (gzip.compress(whole) * 2, JSON | {"content-encoding": "gzip"}, 400),
        (json.dumps(two), JSON, 413),
        (json.dumps({"other": [{}] * 100}), JSON, 413),
        (gzip.compress(b" " * 10**6), JSON | {"content-encoding": "gzip"}, 413),
    ]
    with served(build_app(Guard(store=down), "agent")) as url:
        statuses = [
            httpx2.post(f"{url}/traces", content=c, headers=h).status_code for c, h, _ in cases
        ]
    assert statuses == [status for _, _, status in cases]
