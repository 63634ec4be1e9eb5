"""The blocks that a message's content is made of: text, media, thoughts, calls and results."""

from __future__ import annotations

import json
from typing import Any

from agentguard.messages import Json
from agentguard.traces.dialects.values import decoded, first

_TEXTS = (None, "text", "input_text", "output_text")
_TEXT_KEYS = {
    "type",
    "text",
    "content",
    "annotations",
    "citations",
    "cache_control",
    "logprobs",
    "meta",
}
_MEDIA = ("image", "image_url", "input_image", "input_audio", "document", "file", "blob", "uri")
_THOUGHTS = ("thinking", "reasoning", "redacted_thinking")
_CALLS = ("tool_use", "tool_call", "function_call", "server_tool_use", "custom_tool_call")
_RESULTS = ("tool_result", "tool_call_response", "function_call_output", "custom_tool_call_output")
_WRAPPED_CALLS = ("toolUse", "functionCall", "function_call")
_WRAPPED_RESULTS = ("toolResult", "functionResponse", "function_response")


def as_text(value: Any) -> str:
    """Return a value as text. Text blocks give their text, and other structures give JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    is_blocks = isinstance(value, list) and value and all(map(_is_text_block, value))
    if is_blocks:
        return "\n".join(str(first(block, "text", "content") or "") for block in value)
    return json.dumps(value, ensure_ascii=False, default=str)


def _is_text_block(block: Any) -> bool:
    if not isinstance(block, dict):
        return False
    is_typed = block.get("type") in _TEXTS[1:] and block.keys() <= _TEXT_KEYS
    return is_typed or block.keys() == {"text"}


def is_block(item: Json) -> bool:
    """Return whether an object is a part of a message, rather than a message or a wrapper."""
    if "role" in item:
        return False
    if item.get("type") in (*_TEXTS[1:], *_THOUGHTS, *_CALLS, *_RESULTS):
        return True
    return item.keys() == {"text"} or not item.keys().isdisjoint(_WRAPPED_CALLS + _WRAPPED_RESULTS)


def call_of(spec: Json) -> Json:
    """Convert a tool call in any spelling to OpenAI's format."""
    function = spec["function"] if isinstance(spec.get("function"), dict) else spec
    arguments = first(function, "arguments", "input", "args", "parameters")
    return {
        "id": first(spec, "call_id", "toolUseId", "id"),
        "type": "function",
        "function": {
            "name": str(function.get("name") or ""),
            "arguments": arguments
            if isinstance(arguments, str)
            else json.dumps({} if arguments is None else arguments, ensure_ascii=False),
        },
    }


def result_of(spec: Json) -> Json:
    """Convert a tool's result in any spelling to a tool message."""
    output = first(spec, "content", "response", "result", "output")
    id = first(spec, "tool_use_id", "toolUseId", "call_id", "tool_call_id", "id")
    result = {"role": "tool", "tool_call_id": id, "content": as_text(output)}
    if spec.get("name"):
        result["name"] = str(spec["name"])
    if spec.get("is_error") or spec.get("status") == "error":
        result["is_error"] = True
    return result


def from_json_text(content: Any) -> Any:
    """Parse text that is a JSON list of content blocks. Other JSON is left as text."""
    blocks = decoded(content) if isinstance(content, str) and content.startswith("[{") else None

    def is_known(block: Any) -> bool:
        if not isinstance(block, dict) or block.get("type") in _TEXTS[1:]:
            return _is_text_block(block)
        return (
            is_block(block)
            or block.get("type") in _MEDIA
            or block.keys() <= {"image", "reasoningContent"}
        )

    return blocks if isinstance(blocks, list) and all(map(is_known, blocks)) else content


def fill(message: Json, calls: list[Json], blocks: list[Any]) -> list[Json]:
    """Put content blocks into `message` and `calls`, and return the tool results among them."""
    parts, thoughts, results, had_calls = [], [], [], bool(calls)
    for block in blocks:
        block = {"text": block} if isinstance(block, str) else block
        kind = block.get("type")
        if call := block if kind in _CALLS else first(block, *_WRAPPED_CALLS):
            # LangChain keeps the provider's blocks beside its own list of the same calls.
            calls += [] if had_calls else [call_of(call)]
        elif result := block if kind in _RESULTS else first(block, *_WRAPPED_RESULTS):
            results.append(result_of(result))
        elif kind in _THOUGHTS:
            thoughts.append(as_text(first(block, "thinking", "content", "reasoning", "text")))
        elif kind in _TEXTS and (text := first(block, "text", "content")) is not None:
            parts.append({"type": "text", "text": as_text(text)})
        elif kind not in _TEXTS[1:]:
            parts.append(block)
    if all(part.get("type") == "text" for part in parts):
        message["content"] = "\n".join(part["text"] for part in parts) or None
    else:
        message["content"] = parts
    if any(thoughts):
        message["reasoning_content"] = "\n".join(filter(None, thoughts))
    return results
