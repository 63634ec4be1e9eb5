"""OTLP over HTTP, so that an agent in any language can be monitored."""

from __future__ import annotations

import gzip
import io
import zlib
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from agentguard.errors import StoreError
from agentguard.store import Store
from agentguard.traces import Masker, Step
from agentguard.traces.conversation import Json, plain
from agentguard.traces.dialects import JSON
from agentguard.traces.formats.files import describe
from agentguard.traces.formats.records import MALFORMED, attempt, otlp_items
from agentguard.web.requests import MAX_BODY_BYTES, Refused, read_body, too_large

MAX_AT_ONCE = 16
_PROTOBUF = "application/x-protobuf"
_JSON = "application/json"


def routes(store: Store, masker: Masker) -> APIRouter:
    router, under_way = APIRouter(prefix="/v1"), set()

    async def receive(request: Request) -> Response:
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        is_logs = request.url.path.endswith("logs")
        under_way.add(ticket := object())
        try:
            if kind not in (_PROTOBUF, _JSON):
                raise Refused(415, f"Send {_PROTOBUF} or {_JSON}.")
            if len(under_way) > MAX_AT_ONCE:
                raise Refused(429, "Too many batches are being stored at once.")
            body, packing = await read_body(request), request.headers.get("content-encoding", "")
            faults = await run_in_threadpool(
                lambda: _store(store, masker, _document(_unpacked(body, packing), kind, is_logs))
            )
            return _answer(_receipt(faults, is_logs), kind, 200)
        except Refused as error:
            return _answer(Status(message=plain(str(error))), kind, error.status)
        except StoreError:
            return _answer(Status(message="The store cannot be written."), kind, 503)
        finally:
            under_way.discard(ticket)

    for path in ("/traces", "/logs"):
        router.add_api_route(path, receive, methods=["POST"])
    return router


def _store(store: Store, masker: Masker, document: Json) -> list[Exception]:
    try:
        read = [attempt(masker.item, i) if isinstance(i, Step) else i for i in otlp_items(document)]
    except MALFORMED as error:
        raise Refused(400, f"The body is not an OTLP request: {describe(error)}.") from None
    store.add_masked([item for item in read if not isinstance(item, Exception)])
    return [item for item in read if isinstance(item, Exception)]


def _unpacked(body: bytes, packing: str) -> bytes:
    try:
        if packing.lower() == "gzip":
            body = gzip.open(io.BytesIO(body)).read(MAX_BODY_BYTES + 1)  # noqa: SIM115
        elif packing.lower() == "deflate":
            stream = zlib.decompressobj()
            body = stream.decompress(body, MAX_BODY_BYTES + 1)
            if not stream.eof and len(body) <= MAX_BODY_BYTES:
                raise EOFError
        elif packing.lower() not in ("", "identity"):
            raise Refused(415, "Compress with gzip or deflate, or not at all.")
    except (OSError, EOFError, zlib.error):
        raise Refused(400, f"The body is not whole {packing} data.") from None
    if len(body) > MAX_BODY_BYTES:
        raise too_large()
    return body


def _document(body: bytes, kind: str, is_logs: bool) -> Json:
    try:
        if kind == _JSON:
            return dict(JSON.decode(body.decode("utf-8-sig") or "{}").items())
        if is_logs:
            return json_format.MessageToDict(logs.ExportLogsServiceRequest.FromString(body))
        groups = traces.ExportTraceServiceRequest.FromString(body).resource_spans
    except (DecodeError, *MALFORMED) as error:
        raise Refused(400, f"The body is not an OTLP request: {describe(error)}.") from None
    # MessageToDict would take most of a batch's time.
    return {
        "resourceSpans": [
            {
                "resource": {"attributes": _attributes(group.resource.attributes)},
                "scopeSpans": [{"spans": list(map(_span, s.spans))} for s in group.scope_spans],
            }
            for group in groups
        ]
    }


def _span(span: Any) -> Json:
    return {
        "traceId": span.trace_id.hex(),
        "spanId": span.span_id.hex(),
        "parentSpanId": span.parent_span_id.hex(),
        "name": span.name,
        "startTimeUnixNano": span.start_time_unix_nano,
        "endTimeUnixNano": span.end_time_unix_nano,
        "attributes": _attributes(span.attributes),
        "events": [{"name": e.name, "attributes": _attributes(e.attributes)} for e in span.events],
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


def _receipt(faults: list[Exception], is_logs: bool) -> Message:
    receipt: Any = (
        logs.ExportLogsServiceResponse if is_logs else traces.ExportTraceServiceResponse
    )()
    if faults:
        count = "rejected_log_records" if is_logs else "rejected_spans"
        setattr(receipt.partial_success, count, len(faults))
        receipt.partial_success.error_message = plain(describe(faults[0]))
    message: Message = receipt
    return message


def _answer(message: Message, kind: str, status: int) -> Response:
    headers = {"retry-after": "2"} if status in (429, 503) else None
    if kind == _PROTOBUF:
        return Response(message.SerializeToString(), status, headers, _PROTOBUF)
    return Response(json_format.MessageToJson(message, indent=None), status, headers, _JSON)
