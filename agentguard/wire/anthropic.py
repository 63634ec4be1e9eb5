"""Anthropic's Messages format. `Codec` describes the functions that have no docstring here."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any
from uuid import uuid4

from agentguard.errors import InputError
from agentguard.messages import Action, Json, Message, ToolCall, text_of
from agentguard.messages.action import new_call_id, visible_text
from agentguard.wire.anthropic_stream import as_unstreamed as as_unstreamed
from agentguard.wire.anthropic_stream import assemble as assemble
from agentguard.wire.anthropic_stream import describe as describe
from agentguard.wire.anthropic_stream import opening as opening
from agentguard.wire.anthropic_stream import outline as outline
from agentguard.wire.anthropic_stream import rest_of_stream as rest_of_stream
from agentguard.wire.anthropic_stream import streaming_body as streaming_body
from agentguard.wire.anthropic_stream import tools_named as tools_named
from agentguard.wire.anthropic_stream import words as words
from agentguard.wire.codec import (
    NATIVE_KEYS,
    ChatRequest,
    Choice,
    TokenCounts,
    count_at,
    not_understood,
    original_of,
    with_text,
    without,
)

NAME = "anthropic"
PATH = "/v1/messages"
LIMIT_KEYS = ("max_tokens",)
STREAM_END = b""

DEFAULT_MAX_TOKENS = 8192
"""The API requires a limit. This one leaves room for thinking."""

CACHED: Json = {"cache_control": {"type": "ephemeral"}}
"""Asks for the prompt to be cached, up to a block that has these fields, or whole in a body."""

_NATIVE = NATIVE_KEYS[NAME]
_CUT_OFF = ("max_tokens", "model_context_window_exceeded", "refusal", "schema_enforcement_failed")
_DATA_URL = re.compile(r"data:(?P<media_type>[^;,]+);base64,(?P<data>.*)", re.DOTALL)


def read_messages(turns: Iterable[Json], system: Any = None) -> list[Json]:
    """Return a request's `messages` and `system`, or `[reply]`, as chat messages.

    Each tool result becomes a tool message. Thinking blocks are left out.
    """
    messages: list[Json] = [{"role": "system", "content": _chat_content(system)}] if system else []
    for turn in turns:
        blocks = _as_blocks(turn.get("content"))
        if turn["role"] == "assistant":
            messages.append(_action_of(blocks).to_message())
            continue
        results = [block for block in blocks if block["type"] == "tool_result"]
        messages += map(_tool_message, results)
        if (rest := [block for block in blocks if block["type"] != "tool_result"]) or not results:
            messages.append({"role": turn["role"], "content": _chat_content(rest)})
    return messages


def _as_blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def cached_blocks(content: Any) -> list[Json]:
    """Return a text or its blocks as blocks whose last one is marked for the prompt cache."""
    *earlier, last = _as_blocks(content)
    return [*earlier, last | CACHED]


def _tool_message(result: Json) -> Json:
    content = _chat_content(result.get("content"))
    # A chat message has no flag for a failure, so the text has to say so.
    if result.get("is_error") and isinstance(content, str) and not content.startswith("Error"):
        content = f"Error: {content}"
    return {"role": "tool", "tool_call_id": result["tool_use_id"], "content": content}


def _chat_content(content: Any) -> str | list[Json]:
    blocks = _as_blocks(content)
    if all(block["type"] == "text" for block in blocks):
        return "\n".join(block["text"] for block in blocks)
    return list(map(_chat_part, blocks))


def _chat_part(block: Json) -> Json:
    source = block["source"] if block["type"] == "image" else {}
    if source.get("type") not in ("url", "base64"):
        return without(block, "cache_control")
    url = source.get("url") or f"data:{source['media_type']};base64,{source['data']}"
    return {"type": "image_url", "image_url": {"url": url}}


def _action_of(blocks: Sequence[Json]) -> Action:
    calls = [
        ToolCall.from_json(block["name"], block.get("input") or {}, block.get("id"))
        for block in blocks
        if block["type"] == "tool_use"
    ]
    return Action(text=visible_text(list(blocks)), tool_calls=calls)


def read_request(body: Json) -> ChatRequest:
    if body.get("thread"):
        raise InputError("A thread hides the history from the guard: drop thread, and send it.")
    tools = [
        {
            "name": t["name"],
            "description": t.get("description", ""),
            "parameters": t.get("input_schema") or {},
        }
        for t in body.get("tools") or ()
        if "name" in t
    ]
    choice = body.get("tool_choice") or {}
    return ChatRequest(
        read_messages(body.get("messages") or (), body.get("system")),
        tools,
        {"any": "required", "none": "none"}.get(choice.get("type", "auto"), choice.get("name")),
        body.get("stop_sequences") or (),
    )


def write_request(request: ChatRequest) -> Json:
    system: list[Json] = []
    turns: list[Json] = []
    for message in request.messages:
        role, blocks = "assistant" if message["role"] == "assistant" else "user", _blocks(message)
        if message["role"] in ("system", "developer"):
            system += blocks
        elif turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks  # The results of parallel calls must share one turn.
        elif blocks:
            turns.append({"role": role, "content": blocks})
    body: Json = {"max_tokens": DEFAULT_MAX_TOKENS, "messages": turns}
    if system:
        body["system"] = system
    if request.tools:
        body["tools"] = [_tool(tool["function"]) for tool in request.tools]
    if choice := request.tool_choice:
        kind = {"required": "any", "none": "none"}.get(choice)
        body["tool_choice"] = {"type": kind} if kind else {"type": "tool", "name": choice}
    if request.stop:
        body["stop_sequences"] = list(request.stop)
    return body


def _tool(function: Message) -> Json:
    kept = {key: function[key] for key in ("name", "description", "strict") if function.get(key)}
    return kept | {"input_schema": {"type": "object", **(function.get("parameters") or {})}}


def _blocks(message: Message) -> list[Json]:
    if message["role"] == "assistant":
        return _rewritten(message.get(_NATIVE) or [], Action.from_message(message))
    parts = _as_blocks(message.get("content"))
    blocks = [_block(part) for part in parts if part["type"] != "text" or part["text"].strip()]
    if message["role"] != "tool":
        return blocks
    content = blocks if isinstance(message.get("content"), list) else text_of(message)
    return [{"type": "tool_result", "tool_use_id": message.get("tool_call_id"), "content": content}]


def _block(part: Json) -> Json:
    if part["type"] not in ("image_url", "file"):
        return part
    is_image = part["type"] == "image_url"
    url = part["image_url"]["url"] if is_image else part["file"].get("file_data")
    if not url:
        raise InputError("Anthropic cannot read a file that OpenAI stores: send it as file_data.")
    inline = _DATA_URL.fullmatch(url)
    source = {"type": "base64", **inline.groupdict()} if inline else {"type": "url", "url": url}
    return {"type": "image" if is_image else "document", "source": source}


def output_format(body: Json) -> str:
    wanted = (body.get("output_config") or {}).get("format") or body.get("output_format") or {}
    return str(wanted.get("type", "text"))


def optional_params(body: Json, *, logprobs: bool, stream: bool, limit: int | None) -> Json:
    # The API rejects a limit that does not exceed the budget for thinking.
    thinking = count_at(body, "thinking", "budget_tokens")
    return {"max_tokens": limit and min(limit + thinking, body.get("max_tokens") or limit)}


def read_reply(reply: Json) -> list[Choice]:
    if not isinstance(reply, dict) or not isinstance(reply.get("content"), list):
        raise not_understood(reply, "content", "Anthropic")
    blocks, ending = reply["content"], reply.get("stop_reason")
    action, thought = _action_of(blocks), any(b["type"] not in ("text", "tool_use") for b in blocks)
    if thought:
        action.provider_fields = {_NATIVE: blocks}
    return [Choice(action, reply, ending not in _CUT_OFF, (), thought, refused=ending == "refusal")]


def read_usage(usage: Json) -> TokenCounts:
    cached = count_at(usage, "cache_read_input_tokens")
    return TokenCounts(
        count_at(usage, "input_tokens") + count_at(usage, "cache_creation_input_tokens") + cached,
        count_at(usage, "output_tokens"),
        cached,
        count_at(usage, "output_tokens_details", "thinking_tokens"),
        count_at(usage, "cache_creation_input_tokens"),
    )


def write_usage(counts: TokenCounts) -> Json:
    return {
        "input_tokens": counts.prompt - counts.cached,
        "cache_read_input_tokens": counts.cached,
        "output_tokens": counts.completion,
    }


def blank_reply(model: str) -> Json:
    return {
        "id": f"msg_{uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
    }


def with_action(reply: Json, action: Action, finished: bool = True) -> Json:
    ending = "tool_use" if action.tool_calls else "end_turn"
    if not finished:
        ending = reply["stop_reason"] if reply.get("stop_reason") in _CUT_OFF else "max_tokens"
    return {**reply, "content": _rewritten(reply["content"], action), "stop_reason": ending}


def _rewritten(blocks: Sequence[Json], action: Action) -> list[Json]:
    """Return the blocks with the action's text and calls. Signed thinking stays as it is."""
    originals = [block for block in blocks if block["type"] == "tool_use"]
    calls = [
        original_of(call, originals, "id")
        | {
            "type": "tool_use",
            "id": call.id or new_call_id(),
            "name": call.name,
            "input": call.arguments,
        }
        for call in action.tool_calls
    ]
    text, empty = action.content if action.content.strip() else "", {"type": "text", "text": ""}
    if text and not any(block["type"] == "text" for block in blocks):
        place = blocks.index(originals[0]) if originals else len(blocks)
        blocks = [*blocks[:place], empty, *blocks[place:]]
    kept = [
        calls.pop(0) if block["type"] == "tool_use" else block
        for block in with_text(blocks, text, empty)
        if block["type"] != "tool_use" or calls
    ]
    return kept + calls


def with_thinking_of(first: Sequence[Json], blocks: Sequence[Json]) -> list[Json]:
    """Return the blocks with the thinking of another answer in place of their own."""
    thinking = [block for block in first if block["type"].endswith("thinking")]
    return thinking + [block for block in blocks if not block["type"].endswith("thinking")]


def without_logprobs(reply_or_event: Json) -> Json:
    return reply_or_event
