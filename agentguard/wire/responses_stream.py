"""Streams in the Responses format. `Codec` describes each public function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from agentguard.messages import Json
from agentguard.wire.codec import not_understood
from agentguard.wire.responses_items import EMPTY_TEXT, message_item

_TEXT_DELTA = "response.output_text.delta"
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_BEFORE_STREAMING: dict[str, Json] = {
    "message": {"content": []},
    "reasoning": {"summary": []},
    "function_call": {"arguments": ""},
    "custom_tool_call": {"input": ""},
}


def describe(event: Json) -> tuple[str, bool]:
    text = event["delta"] if event.get("type") == _TEXT_DELTA else ""
    return text, "call_id" in (event.get("item") or ())


def tools_named(event: Json) -> list[str]:
    item = event.get("item") or {}
    return [item["name"]] if "call_id" in item and "name" in item else []


def outline(reply: Json) -> Json | None:
    return None  # A stream's last event holds the whole reply.


def streaming_body(body: Json, outline: Json | None) -> Json | None:
    return None if body.get("background") else body | {"stream": True}


def as_unstreamed(reply: Json, outline: Json | None) -> tuple[Json, bool]:
    if reply.get("status") == "failed":  # Without a stream this is an HTTP error, which is retried.
        raise not_understood(reply, "output")
    return reply, True


def assemble(events: Sequence[Json]) -> tuple[Json, bool]:
    reply: Json = {}
    done = []
    for event in events:
        if event.get("type") == "error":
            raise not_understood({"error": event}, "output")
        if event.get("type") == "response.output_item.done":
            done.append(event["item"])
        reply = event.get("response") or reply
        if event.get("type") in _ENDINGS:
            # Some gateways do not repeat the items in the last event.
            return {**reply, "output": reply.get("output") or done}, True
    part = {**EMPTY_TEXT, "text": "".join(describe(event)[0] for event in events)}
    message = {**message_item(reply), "content": [part]}
    return {**reply, "status": "incomplete", "output": [message]}, False


def opening(reply: Json) -> list[Json]:
    begun = {**reply, "output": [{**message_item(reply), "content": [EMPTY_TEXT]}]}
    return list(takewhile(lambda event: event["type"] != _TEXT_DELTA, _events(begun)))


def words(reply: Json, text: str) -> Json:
    place = {"item_id": message_item(reply)["id"], "output_index": 0, "content_index": 0}
    return {"type": _TEXT_DELTA, **place, "delta": text, "logprobs": []}


def rest_of_stream(reply: Json, sent: Sequence[Json], body: Json) -> Iterator[Json]:
    def place(event: Json) -> tuple[Any, ...]:
        return event["type"], event.get("output_index"), event.get("content_index")

    events = list(_events(reply))
    if sent:
        shown = "".join(event["delta"] for event in sent if place(event) == place(sent[-1]))
        places = list(map(place, events))
        events = events[places.index(place(sent[-1])) if place(sent[-1]) in places else -1 :]
        if "delta" in events[0]:
            events[0]["delta"] = events[0]["delta"].removeprefix(shown)
            events = events[not events[0]["delta"] :]
    yield from events


def _events(reply: Json) -> Iterator[Json]:
    begun: Json = {
        **reply,
        "status": "in_progress",
        "output": [],
        "usage": None,
        "agentguard": None,
    }
    yield {"type": "response.created", "response": begun}
    yield {"type": "response.in_progress", "response": begun}
    for index, item in enumerate(reply["output"]):
        blank = item | _BEFORE_STREAMING.get(item["type"], {})
        yield {"type": "response.output_item.added", "output_index": index, "item": blank}
        yield from _item_events(item, {"item_id": item.get("id"), "output_index": index})
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    ending = "incomplete" if reply.get("status") == "incomplete" else "completed"
    yield {"type": f"response.{ending}", "response": reply, "agentguard": reply.get("agentguard")}


def _item_events(item: Json, at: Json) -> Iterator[Json]:
    if item["type"] in ("function_call", "custom_tool_call"):
        (field,) = _BEFORE_STREAMING[item["type"]]
        kind = f"response.{item['type']}_{field}"
        yield {"type": f"{kind}.delta", **at, "delta": item[field]}
        yield {"type": f"{kind}.done", **at, field: item[field], "name": item["name"]}
    elif item["type"] == "reasoning":
        for number, part in enumerate(item.get("summary") or ()):
            place = {**at, "summary_index": number}
            yield from _part_events("reasoning_summary_part", "reasoning_summary_text", part, place)
    elif item["type"] == "message":
        for number, part in enumerate(item["content"]):
            place = {**at, "content_index": number}
            yield from _part_events("content_part", part["type"], part, place)


def _part_events(holder: str, kind: str, part: Json, at: Json) -> Iterator[Json]:
    field = "refusal" if kind == "refusal" else "text"
    logprobs = {"logprobs": part.get("logprobs") or []} if kind == "output_text" else {}
    blank: Json = {**part, field: ""} | ({"annotations": []} if "annotations" in part else {})
    yield {"type": f"response.{holder}.added", **at, "part": blank}
    yield {"type": f"response.{kind}.delta", **at, "delta": part[field], **logprobs}
    for number, annotation in enumerate(part.get("annotations") or ()):
        added = {"annotation_index": number, "annotation": annotation}
        yield {"type": "response.output_text.annotation.added", **at, **added}
    yield {"type": f"response.{kind}.done", **at, field: part[field], **logprobs}
    yield {"type": f"response.{holder}.done", **at, "part": part}
