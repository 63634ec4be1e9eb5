"""Streams in Anthropic's Messages format. `Codec` describes each public function."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

from agentguard.errors import ModelError
from agentguard.messages import Json, ToolCall
from agentguard.wire.codec import not_understood, without

_ENDING = ("stop_reason", "stop_sequence", "stop_details", "container")
"""Fields of a reply that arrive in the `message_delta` event."""
_STREAMED_FIELDS = {"text": ("text",), "thinking": ("thinking", "signature")}


def describe(event: Json) -> tuple[str, bool]:
    delta = event.get("delta") or {}
    text = delta["text"] if delta.get("type") == "text_delta" else ""
    return text, (event.get("content_block") or {}).get("type") == "tool_use"


def tools_named(event: Json) -> list[str]:
    block = event.get("content_block") or {}
    return [block.get("name", "")] if block.get("type") == "tool_use" else []


def outline(reply: Json) -> Json | None:
    return None  # A stream holds every field of the reply.


def streaming_body(body: Json, outline: Json | None) -> Json | None:
    return body | {"stream": True}


def as_unstreamed(reply: Json, outline: Json | None) -> tuple[Json, bool]:
    if any(isinstance(block.get("input"), str) for block in reply["content"]):
        raise ModelError("A call's input is not JSON, which only a stream can hold.")
    return reply, True


def assemble(events: Sequence[Json]) -> tuple[Json, bool]:
    reply: Json = {"usage": {}}
    blocks: dict[int, Json] = {}
    inputs: defaultdict[int, str] = defaultdict(str)
    for event in events:
        kind, delta = event.get("type"), event.get("delta") or {}
        if kind in ("error", None):
            raise not_understood(event, "type", "Anthropic")
        if kind == "message_start":
            reply |= event["message"]
        elif kind == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif delta.get("type") == "input_json_delta":
            inputs[event["index"]] += delta["partial_json"]
        elif kind == "content_block_delta":
            _continue(blocks[event["index"]], delta)
        elif kind == "message_delta":
            totals = {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
            reply |= delta | without(event, "type", "delta") | {"usage": reply["usage"] | totals}
    for index, text in inputs.items():
        call = ToolCall.from_json("", text)
        # Input that does not parse stays text, so that the call reads as broken and not as empty.
        blocks[index]["input"] = call.arguments if call.unparsed is None else text
    return {**reply, "content": list(blocks.values())}, bool(reply.get("stop_reason"))


def _continue(block: Json, delta: Json) -> None:
    for key, value in without(delta, "type").items():
        if key == "citation":
            block["citations"] = [*(block.get("citations") or ()), value]
        elif isinstance(value, str):
            block[key] = (block.get(key) or "") + value
        elif value is not None:
            block[key] = value


def opening(reply: Json) -> list[Json]:
    return [_start(reply), *_block_events({"type": "text", "text": ""}, 0)][:2]


def words(reply: Json, text: str) -> Json:
    return _delta(0, "text", text=text)


def rest_of_stream(reply: Json, sent: Sequence[Json], body: Json) -> Iterator[Json]:
    first = 0
    if sent:
        shown = assemble(sent)[0]["content"]
        first, text = len(shown), shown[-1]["text"]
        block = reply["content"][first - 1]
        citations = (block.get("citations") or [])[len(shown[-1].get("citations") or ()) :]
        rest = {"type": "text", "text": block["text"].removeprefix(text), "citations": citations}
        yield from list(_block_events(rest, first - 1))[1:]
    else:
        yield _start(reply)
    for index, block in enumerate(reply["content"][first:], first):
        yield from _block_events(block, index)
    yield {
        "type": "message_delta",
        "delta": {key: reply[key] for key in _ENDING if key in reply},
        **{key: reply[key] for key in ("usage", "context_management") if key in reply},
    }
    yield {"type": "message_stop", "agentguard": reply.get("agentguard")}


def _start(reply: Json) -> Json:
    usage = {"input_tokens": 0, **(reply.get("usage") or {}), "output_tokens": 0}
    begun: Json = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
    return {"type": "message_start", "message": without(reply, *_ENDING) | begun}


def _block_events(block: Json, index: int) -> Iterator[Json]:
    fields = _STREAMED_FIELDS.get(block["type"], ())
    citations = block.get("citations") if block["type"] == "text" else None
    has_input = block["type"].endswith("tool_use")
    blank = block | dict.fromkeys(fields, "")
    blank |= ({"input": {}} if has_input else {}) | ({"citations": []} if citations else {})
    yield {"type": "content_block_start", "index": index, "content_block": blank}
    yield from (_delta(index, "citations", citation=citation) for citation in citations or ())
    yield from (_delta(index, key, **{key: block[key]}) for key in fields if block.get(key))
    if has_input:
        text = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
        yield _delta(index, "input_json", partial_json=text)
    yield {"type": "content_block_stop", "index": index}


def _delta(index: int, kind: str, **fields: object) -> Json:
    delta = {"type": f"{kind}_delta", **fields}
    return {"type": "content_block_delta", "index": index, "delta": delta}
