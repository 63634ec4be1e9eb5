"""The blocks that a message's content is made of: text, media, thoughts, calls and results."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

from agentguard.messages import Json
from agentguard.traces.dialects.values import decoded, first
from agentguard.wire import anthropic, responses

_TEXTS = ("text", "input_text", "output_text")
_TEXT_KEYS = frozenset(
    ["type", "text", "content", "annotations", "citations", "cache_control", "logprobs", "meta"]
)
_MEDIA = ("image", "image_url", "input_image", "input_audio", "document", "file", "blob", "uri")
_RESPONSES_PARTS = ("input_text", "output_text", "input_image", "refusal")
_KINDS = {
    "text": "text",
    "thought": "thinking reasoning redacted_thinking",
    "call": "tool_call tool-call toolCall function_call server_tool_use mcp_tool_use",
    "result": "tool_result tool-result tool_call_response function_result",
    "nothing": "step-start",
}
"""The types of blocks that frameworks have of their own. `wire` reads those of the providers."""
_KIND_OF_TYPE = {type: kind for kind, types in _KINDS.items() for type in types.split()}
_WRAPPED_CALLS = ("toolUse", "functionCall", "function_call")
_WRAPPED_RESULTS = ("toolResult", "functionResponse", "function_response")
_CALL_IDS = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "source_call_id")
_TOOL_NAMES = ("name", "toolName", "tool_name", "function_name", "function", "tool")
_ARGUMENTS = ("arguments", "input", "args", "parameters", "tool_args", "tool_input")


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
    is_typed = block.get("type") in _TEXTS and block.keys() <= _TEXT_KEYS
    return is_typed or block.keys() == {"text"}


def is_block(item: Json) -> bool:
    """Return whether an object is a part of a message, rather than a message or a wrapper."""
    if "role" in item:
        return False
    if str(item.get("type")) in _KIND_OF_TYPE or item.keys() == {"text"} or _is_bare_call(item):
        return True
    return bool(_codec_of(item)) or not item.keys().isdisjoint(_WRAPPED_CALLS + _WRAPPED_RESULTS)


def _codec_of(block: Json) -> Callable[[], list[Json]] | None:
    """Return a function that reads a block of Anthropic's, or an item or part of Responses."""
    type = str(block.get("type"))
    if type == "tool_use" or (type == "tool_result" and "tool_use_id" in block):
        role = "assistant" if type == "tool_use" else "user"
        return lambda: anthropic.read_messages([{"role": role, "content": [block]}])
    if type in _RESPONSES_PARTS:
        return lambda: responses.read_messages([{"role": "user", "content": [block]}])
    is_item = "call_id" in block or type not in _KIND_OF_TYPE
    if is_item and type.endswith(("_call", "_call_output")):
        return lambda: responses.read_messages([block])
    return None


def _is_bare_call(block: Json) -> bool:
    function = block.get("function")
    is_openai = isinstance(function, dict) and {"name", "arguments"} <= function.keys()
    is_vercel = "toolCallId" in block and "toolName" in block
    return is_openai or (is_vercel and block.keys().isdisjoint(("output", "result")))


def is_call_list(value: Any) -> bool:
    """Return whether a value is a list of tool calls, as some frameworks put in `content`."""
    members = value if isinstance(value, list) else []
    return bool(members) and all(isinstance(m, dict) and _is_bare_call(m) for m in members)


def call_of(spec: Json) -> Json:
    """Convert a tool call in any spelling to OpenAI's format."""
    function = spec["function"] if isinstance(spec.get("function"), dict) else spec
    arguments = first(function, *_ARGUMENTS)
    if not isinstance(arguments, str):
        arguments = json.dumps({} if arguments is None else arguments, ensure_ascii=False)
    name = first(function, *_TOOL_NAMES) or spec.get("name") or ""
    return {
        "id": first(spec, *_CALL_IDS, "id"),
        "type": "function",
        "function": {"name": str(name), "arguments": arguments},
    }


def result_of(spec: Json) -> Json:
    """Convert a tool's result in any spelling to a tool message."""
    output = first(spec, "content", "response", "result", "output")
    failed = spec.get("is_error") or spec.get("isError") or spec.get("status") == "error"
    match output:
        case {"type": "text" | "json" | "content" | "error-text" | "error-json" as kind} if (
            output.keys() == {"type", "value"}
        ):
            output, failed = output["value"], failed or kind.startswith("error")
        case None if error := first(spec, "error", "errorText"):
            output, failed = error.get("message", error) if isinstance(error, dict) else error, True
    id = first(spec, *_CALL_IDS, "id")
    result = {"role": "tool", "tool_call_id": id, "content": as_text(output)}
    if name := first(spec, *_TOOL_NAMES):
        result["name"] = str(name)
    if failed:
        result["is_error"] = True
    return result


def from_json_text(content: Any) -> Any:
    """Parse text that is a JSON list of content blocks. Other JSON is left as text."""
    blocks = decoded(content) if isinstance(content, str) and content.startswith("[{") else None

    def is_known(block: Any) -> bool:
        if not isinstance(block, dict) or block.get("type") in _TEXTS:
            return _is_text_block(block)
        return (
            is_block(block)
            or block.get("type") in _MEDIA
            or block.keys() <= {"image", "reasoningContent"}
        )

    return blocks if isinstance(blocks, list) and all(map(is_known, blocks)) else content


def messages_of_blocks(role: str, blocks: list[Any], calls: list[Json]) -> list[Json]:
    """Sort one message's blocks into messages: its own, and a tool message for each result.

    `calls` are those that the message lists beside its blocks. LangChain keeps the provider's
    blocks as well as its own list of the same calls, so the blocks' calls are then left out.
    """
    done: list[Json] = []
    found: dict[str, list[Any]] = {"part": [], "thought": [], "call": [], "result": []}

    def close() -> None:
        message = _message(role, found["part"], found["thought"], calls or found["call"])
        own = [message] if found["part"] or len(message) > 2 else []
        done.extend([*own, *found["result"]] if found["call"] else [*found["result"], *own])
        for values in found.values():
            values.clear()

    for kind, value in (pair for block in blocks for pair in _sorted_block(block)):
        # A message that holds a call and its result may go on with the model's next answer.
        if found["call"] and found["result"] and kind in ("part", "thought") and not calls:
            close()
        found[kind].append(value)
    close()
    return done or [{"role": role, "content": None}]


def _sorted_block(block: Any) -> Iterator[tuple[str, Any]]:
    block = {"text": block} if isinstance(block, str) else block.get("toolInvocation", block)
    type = str(block.get("type"))
    kind = "result" if type.endswith("_tool_result") else _KIND_OF_TYPE.get(type)
    if read := _codec_of(block):
        for message in read():
            if message["role"] == "tool":
                yield "result", result_of(message | {"is_error": block.get("is_error")})
            else:
                yield from (("call", _as_logged(c, block)) for c in message.get("tool_calls") or ())
                yield from (("part", part) for part in message.get("content") or ())
    elif "toolCallId" in block and "state" in block:  # A Vercel UI part has call and result.
        named = {"toolName": type.removeprefix("tool-"), **block}
        yield "call", call_of(named)
        if block["state"] in ("result", "output-available", "output-error"):
            yield "result", result_of(named)
    elif result := block if kind == "result" else first(block, *_WRAPPED_RESULTS):
        yield "result", result_of(result)
    elif call := block if kind == "call" or _is_bare_call(block) else first(block, *_WRAPPED_CALLS):
        yield "call", call_of(call)
    elif kind == "thought" or block.get("thought") is True:
        yield "thought", as_text(first(block, "thinking", "content", "reasoning", "text"))
    elif kind == "text" or (not block.get("type") and ("text" in block or "content" in block)):
        if (text := first(block, "text", "content")) is not None:
            text = text.get("value", text) if isinstance(text, dict) else text  # Assistants API
            yield "part", {"type": "text", "text": as_text(text)}
        elif not kind and any(block.values()):
            yield "part", block
    elif not kind:
        yield "part", block


def _as_logged(call: Json, block: Json) -> Json:
    """Undo what a codec does for a live agent: inventing a missing id, and respacing arguments."""
    written = block.get("arguments")
    function = call["function"] | ({"arguments": written} if isinstance(written, str) else {})
    return {"id": first(block, "call_id", "id"), "type": "function", "function": function}


def _message(role: str, parts: list[Json], thoughts: list[str], calls: list[Json]) -> Json:
    is_text = all(part.get("type") == "text" for part in parts)
    content = ("\n".join(part["text"] for part in parts) or None) if is_text else list(parts)
    message: Json = {"role": role, "content": content}
    if any(thoughts):
        message |= {"role": "assistant", "reasoning_content": "\n".join(filter(None, thoughts))}
    if calls:
        message |= {"role": "assistant", "tool_calls": list(calls)}
    return message
