"""The Responses format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from agentguard.messages import Action, Message, ToolCall, text_of
from agentguard.models.openai.wire import Json, not_understood
from agentguard.models.protocol import Prompt, Sample
from agentguard.models.remote import TOP_LOGPROBS, sample_from

PATH = "/responses"
LIMIT_KEYS = ("max_output_tokens",)
USAGE_KEYS = ("input_tokens", "output_tokens")

_LOGPROBS = "message.output_text.logprobs"
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_BOOKKEEPING = ("id", "call_id", "type", "status", "name")


def body_of(prompt: Prompt) -> Json:
    body: Json = {"input": [item for message in prompt.messages for item in _items(message)]}
    if prompt.tools:
        functions = (tool["function"] for tool in prompt.tools.definitions)
        body["tools"] = [
            {"type": "function", "strict": False, **function} for function in functions
        ]
    if choice := prompt.tool_choice:
        named = {"type": "function", "name": choice}
        body["tool_choice"] = choice if choice in ("none", "required") else named
    return body


def _items(message: Message) -> list[Json]:
    content = message.get("content")
    if message["role"] == "tool":
        output = {"call_id": message.get("tool_call_id"), "output": text_of(message)}
        return [{"type": "function_call_output", **output}]
    is_rich = isinstance(content, list) and message["role"] != "assistant"
    content = list(map(_part, content or ())) if is_rich else text_of(message)
    return [
        *([{"role": message["role"], "content": content}] if content else []),
        *(
            {"type": "function_call", "call_id": call["id"], **call["function"]}
            for call in message.get("tool_calls") or ()
        ),
    ]


def _part(part: Json) -> Json:
    if part["type"] == "image_url":
        image = part["image_url"]
        return {
            "type": "input_image",
            "image_url": image["url"],
            "detail": image.get("detail", "auto"),
        }
    if part["type"] == "file":
        return {"type": "input_file", **part["file"]}
    return {**part, "type": "input_text"} if part["type"] == "text" else part


def wishes(body: Json, *, logprobs: bool, stream: bool, limit: int | None) -> Json:
    wanted: Json = {"max_output_tokens": limit}
    included = body.get("include") or []
    if logprobs and _LOGPROBS not in included:
        wanted |= {"include": [*included, _LOGPROBS], "top_logprobs": TOP_LOGPROBS}
    return wanted


def samples_of(reply: Json) -> list[Sample]:
    if (
        not isinstance(reply, dict)
        or reply.get("error")
        or not isinstance(reply.get("output"), list)
    ):
        raise not_understood(reply, "output")
    items = reply["output"]
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    action = Action(
        text="".join(part.get("text") or part.get("refusal") or "" for part in parts),
        tool_calls=[call for item in items if (call := call_of(item))],
    )
    sample = sample_from(
        action,
        [entry for part in parts for entry in part.get("logprobs") or ()],
        finished=reply.get("status", "completed") == "completed",
        # Reasoning, or a search that the provider ran on the way.
        thought=any(item["type"] != "message" and not call_of(item) for item in items),
        native=reply,
    )
    return [sample]


def call_of(item: Json) -> ToolCall | None:
    """Any item that the caller is expected to run: functions, but also shell and patch calls."""
    if not item.get("call_id") or not item.get("type", "").endswith("_call"):
        return None
    if item["type"] == "function_call":
        return ToolCall.from_json(item["name"], item.get("arguments") or "", item["call_id"])
    payload = {key: value for key, value in item.items() if key not in _BOOKKEEPING}
    return ToolCall.from_json(item.get("name") or item["type"], payload, item["call_id"])


def describe(event: Json) -> tuple[str, bool]:
    text = event["delta"] if event.get("type") == "response.output_text.delta" else ""
    return text, "call_id" in (event.get("item") or ())


def assemble(events: Sequence[Json]) -> tuple[Json, bool]:
    reply: Json = {}
    for event in events:
        if event.get("type") == "error":
            raise not_understood({"error": event}, "output")
        reply = event.get("response") or reply
        if event.get("type") in _ENDINGS:
            return reply, True
    part = {"type": "output_text", "text": "".join(describe(event)[0] for event in events)}
    message = {"type": "message", "role": "assistant", "content": [part]}
    return {**reply, "status": "incomplete", "output": [message]}, False


def without_logprobs(reply_or_event: Json) -> Json:
    def stripped(value: Any) -> Any:
        if isinstance(value, dict):
            return without_logprobs(value)
        return list(map(stripped, value)) if isinstance(value, list) else value

    nested = ("output", "content", "part", "item")
    return {
        key: [] if key == "logprobs" else stripped(value) if key in nested else value
        for key, value in reply_or_event.items()
    }
