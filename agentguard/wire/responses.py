"""OpenAI's Responses format. `Codec` describes the functions that have no docstring here."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from uuid import uuid4

from agentguard.errors import InputError
from agentguard.messages import Action, Json, Message, text_of
from agentguard.wire.codec import (
    NATIVE_KEYS,
    TOP_LOGPROBS,
    ChatRequest,
    Choice,
    TokenCounts,
    count_at,
    not_understood,
)
from agentguard.wire.responses_items import action_of, message_item, pending_calls, rewritten
from agentguard.wire.responses_items import call_of as call_of
from agentguard.wire.responses_stream import as_unstreamed as as_unstreamed
from agentguard.wire.responses_stream import assemble as assemble
from agentguard.wire.responses_stream import describe as describe
from agentguard.wire.responses_stream import opening as opening
from agentguard.wire.responses_stream import outline as outline
from agentguard.wire.responses_stream import rest_of_stream as rest_of_stream
from agentguard.wire.responses_stream import streaming_body as streaming_body
from agentguard.wire.responses_stream import tools_named as tools_named
from agentguard.wire.responses_stream import words as words

NAME = "responses"
PATH = "/responses"
LIMIT_KEYS = ("max_output_tokens",)
STREAM_END = b""

_LOGPROBS = "message.output_text.logprobs"
_CHANGED = "_changed"
_NATIVE = NATIVE_KEYS[NAME]


def read_messages(items: str | Iterable[Json]) -> list[Json]:
    """Return a request's `input`, or a reply's `output`, as chat messages.

    Calls join the assistant's message before them. Reasoning items are left out.
    """
    messages: list[Json] = []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        if "role" in item:
            content = item.get("content")
            content = list(map(_chat_part, content)) if isinstance(content, list) else content
            messages.append({"role": item["role"], "content": content})
        elif call := call_of(item):
            written = Action(tool_calls=[call]).to_message()
            if messages and messages[-1]["role"] == "assistant":
                messages[-1].setdefault("tool_calls", []).extend(written["tool_calls"])
            else:
                messages.append(written)
        elif item.get("call_id"):
            output = item.get("output")
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": output})
    return messages


def _chat_part(part: Any) -> Any:
    kind = part.get("type") if isinstance(part, dict) else None
    if kind in ("input_text", "output_text", "refusal"):
        return {"type": "text", "text": part.get("text") or part.get("refusal") or ""}
    if kind == "input_image" and part.get("image_url"):
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    return part


def read_request(body: Json) -> ChatRequest:
    if body.get("background"):
        raise InputError("A background response returns before it can be guarded: drop background.")
    items, previous = body.get("input") or [], body.get("previous_response_id")
    messages = read_messages(items)
    if previous and any(m.get("tool_call_id", "").endswith(_CHANGED) for m in messages):
        raise InputError(
            "That call was changed in review, and the provider's response still holds "
            "the original: send the history in place of previous_response_id."
        )
    if body.get("instructions"):
        messages.insert(0, {"role": "system", "content": body["instructions"]})
    # The history can be all on the provider's side, behind a response id or a stored prompt.
    if not messages and (previous or body.get("prompt") or items):
        messages = [{"role": "user", "content": ""}]
    choice = body.get("tool_choice")
    if isinstance(choice, dict):
        choice = choice.get("name") if choice.get("type") == "function" else None
    tools = list(body.get("tools") or ())
    for item in items if isinstance(items, list) else ():
        if item.get("type") in ("additional_tools", "tool_search_output"):
            tools += item.get("tools") or ()
    return ChatRequest(messages, list(_functions(tools)), None if choice == "auto" else choice)


def _functions(tools: Sequence[Json]) -> Iterator[Json]:
    for tool in tools:
        if tool["type"] == "namespace":
            yield from _functions(tool["tools"])
        elif tool["type"] == "function":
            yield tool
        else:
            yield {"name": tool.get("name") or f"{tool['type'].removesuffix('_use_preview')}_call"}


def write_request(request: ChatRequest) -> Json:
    body: Json = {"input": [item for message in request.messages for item in _items(message)]}
    if request.tools:
        functions = (tool["function"] for tool in request.tools)
        body["tools"] = [{"type": "function", "strict": False, **f} for f in functions]
    if choice := request.tool_choice:
        named = {"type": "function", "name": choice}
        body["tool_choice"] = choice if choice in ("none", "required") else named
    return body


def _items(message: Message) -> list[Json]:
    content = message.get("content")
    if message["role"] == "tool":
        output = {"call_id": message.get("tool_call_id"), "output": text_of(message)}
        return [{"type": "function_call_output", **output}]
    if message.get(_NATIVE):
        return rewritten(message[_NATIVE], Action.from_message(message), message_item({}))
    is_rich = isinstance(content, list) and message["role"] != "assistant"
    content = list(map(_input_part, content or ())) if is_rich else text_of(message)
    return [
        *([{"role": message["role"], "content": content}] if content else []),
        *(
            {"type": "function_call", "call_id": call["id"], **call["function"]}
            for call in message.get("tool_calls") or ()
        ),
    ]


def _input_part(part: Json) -> Json:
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


def output_format(body: Json) -> str:
    if body.get("previous_response_id"):
        return "previous_response_id"
    return str(((body.get("text") or {}).get("format") or {}).get("type", "text"))


def optional_params(body: Json, *, logprobs: bool, stream: bool, limit: int | None) -> Json:
    params: Json = {"max_output_tokens": limit}
    included = body.get("include") or []
    if logprobs and _LOGPROBS not in included:
        params |= {"include": [*included, _LOGPROBS], "top_logprobs": TOP_LOGPROBS}
    return params


def read_reply(reply: Json) -> list[Choice]:
    if (
        not isinstance(reply, dict)
        or reply.get("error")
        or not isinstance(reply.get("output"), list)
    ):
        raise not_understood(reply, "output")
    items, action = reply["output"], action_of(reply["output"])
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    thought = len(items) > len(action.tool_calls) + sum(i["type"] == "message" for i in items)
    if thought or any(item.get("namespace") or item.get("phase") for item in items):
        action.provider_fields = {_NATIVE: without_logprobs(reply)["output"]}
    is_filtered = (reply.get("incomplete_details") or {}).get("reason") == "content_filter"
    choice = Choice(
        action,
        reply,
        finished=reply.get("status", "completed") == "completed",
        logprobs=[entry for part in parts for entry in part.get("logprobs") or ()],
        thought=thought,
        refused=is_filtered or any(part.get("refusal") for part in parts),
    )
    return [choice]


def read_usage(usage: Json) -> TokenCounts:
    return TokenCounts(
        count_at(usage, "input_tokens"),
        count_at(usage, "output_tokens"),
        count_at(usage, "input_tokens_details", "cached_tokens"),
        count_at(usage, "output_tokens_details", "reasoning_tokens"),
    )


def write_usage(counts: TokenCounts) -> Json:
    return {
        "input_tokens": counts.prompt,
        "output_tokens": counts.completion,
        "total_tokens": counts.prompt + counts.completion,
        "input_tokens_details": {"cached_tokens": counts.cached},
        "output_tokens_details": {"reasoning_tokens": counts.reasoning},
    }


def blank_reply(model: str) -> Json:
    return {
        "id": f"resp_{uuid4().hex}",
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def with_action(reply: Json, action: Action, finished: bool = True) -> Json:
    output = rewritten(reply["output"], action, message_item(reply), reply.get("tools") or ())
    ending = {"status": "completed", "incomplete_details": None}
    return {**reply, "output": output, **(ending if finished else {"status": "incomplete"})}


def marked_as_changed(reply: Json) -> Json:
    """Return the reply with marked call ids, after a review changed its calls.

    The provider's stored response still holds the original calls. `read_request` uses the mark to
    refuse a result that `previous_response_id` would file under such an original.
    """
    calls = pending_calls(reply["output"])
    output = [
        {**item, "call_id": item["call_id"] + _CHANGED} if item in calls else item
        for item in reply["output"]
    ]
    return {**reply, "output": output}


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
