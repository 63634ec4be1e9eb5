"""OTLP over HTTP, so that an agent in any language can be monitored."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from contextlib import suppress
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
from agentguard.traces.conversation import plain
from agentguard.traces.dialects import JSON
from agentguard.traces.faults import MALFORMED, attempt, describe
from agentguard.traces.formats import protobuf
from agentguard.traces.formats.otel import otlp_items
from agentguard.traces.formats.records import RecordReader
from agentguard.traces.formats.spans import Scope, otlp_scopes
from agentguard.web.requests import MAX_BODY_BYTES, HttpError, read_body, too_large

MAX_AT_ONCE = 16
MAX_SPANS = 100_000
MAX_CONTAINERS = 2_000_000
MAX_WEIGHT = 10_000_000
_PROTOBUF = "application/x-protobuf"
_JSON = "application/json"


def routes(store: Store, masker: Masker) -> APIRouter:
    """Return the routes that take OTLP traces and logs, and store them masked."""
    router, under_way = APIRouter(prefix="/v1"), set()

    async def receive(request: Request) -> Response:
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        is_logs = request.url.path.endswith("logs")
        under_way.add(ticket := object())
        try:
            if kind not in (_PROTOBUF, _JSON):
                raise HttpError(415, f"Send {_PROTOBUF} or {_JSON}.")
            if len(under_way) > MAX_AT_ONCE:
                raise HttpError(429, "Too many batches are being stored at once.")
            body, packing = await read_body(request), request.headers.get("content-encoding", "")
            rejected = await run_in_threadpool(
                lambda: _store(store, masker, _scopes(_unpacked(body, packing), kind, is_logs))
            )
            return _answer(_receipt(rejected, is_logs), kind, 200)
        except HttpError as error:
            return _answer(Status(message=plain(str(error))), kind, error.status)
        except StoreError:
            return _answer(Status(message="The store cannot be written."), kind, 503)
        finally:
            under_way.discard(ticket)

    for path in ("/traces", "/logs"):
        router.add_api_route(path, receive, methods=["POST"])
    return router


def _store(store: Store, masker: Masker, scopes: Iterable[Scope]) -> list[str]:
    """Store the spans that can be read, and return the reason for each span that cannot."""
    steps, rejected = [], []
    for item in otlp_items(scopes, RecordReader()):
        masked = attempt(masker.item, item) if isinstance(item, Step) else item
        if isinstance(masked, Exception):
            rejected.append(describe(masked))
        else:
            steps.append(masked)
    store.add_masked(steps)
    return rejected


def _unpacked(body: bytes, packing: str) -> bytes:
    if packing.lower() in ("", "identity"):
        return body
    if packing.lower() not in ("gzip", "deflate"):
        raise HttpError(415, "Compress with gzip or deflate, or not at all.")
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Takes either header.
    with suppress(zlib.error):
        body = stream.decompress(body, MAX_BODY_BYTES + 1)
    if len(body) > MAX_BODY_BYTES:
        raise too_large()
    if not stream.eof or stream.unused_data:
        raise HttpError(400, f"The body is not one whole stream of {packing} data.")
    return body


def _scopes(body: bytes, kind: str, is_logs: bool) -> Iterable[Scope]:
    message = logs.ExportLogsServiceRequest if is_logs else traces.ExportTraceServiceRequest
    scopes: Iterable[Scope]
    try:
        # A small object takes many times its size once parsed, even as JSON inside a text.
        if sum(map(body.count, b"{[")) > MAX_CONTAINERS or (
            kind == _PROTOBUF and protobuf.is_heavier(body, message.DESCRIPTOR, MAX_WEIGHT)
        ):
            raise HttpError(413, "The batch has too many parts: send fewer spans.")
        if kind == _JSON:
            scopes = listed = list(otlp_scopes(JSON.decode(body.decode("utf-8-sig") or "{}")))
            count = sum(len(spans) + len(records) for spans, records, _ in listed)
        else:
            request = message.FromString(body)
            scopes, count = protobuf.scopes_of(request), protobuf.count_of(request)
    except (DecodeError, *MALFORMED) as error:
        raise HttpError(400, f"The body is not an OTLP request: {describe(error)}.") from None
    if count > MAX_SPANS:
        raise HttpError(413, f"The batch has over {MAX_SPANS:,} spans or records: send fewer.")
    return scopes


def _receipt(rejected: list[str], is_logs: bool) -> Message:
    receipt: Any = (
        logs.ExportLogsServiceResponse if is_logs else traces.ExportTraceServiceResponse
    )()
    if rejected:
        count = "rejected_log_records" if is_logs else "rejected_spans"
        setattr(receipt.partial_success, count, len(rejected))
        receipt.partial_success.error_message = plain(rejected[0])
    message: Message = receipt
    return message


def _answer(message: Message, kind: str, status: int) -> Response:
    headers = {"retry-after": "2"} if status in (429, 503) else None
    if kind == _PROTOBUF:
        return Response(message.SerializeToString(), status, headers, _PROTOBUF)
    return Response(json_format.MessageToJson(message, indent=None), status, headers, _JSON)
