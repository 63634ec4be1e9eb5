"""OpenAI's Chat Completions format. `Codec` describes each function."""

from __future__ import annotations

import time
from itertools import zip_longest
from uuid import uuid4

from agentguard.errors import InputError
from agentguard.messages import Action, Json
from agentguard.wire.chat_stream import as_unstreamed as as_unstreamed
from agentguard.wire.chat_stream import assemble as assemble
from agentguard.wire.chat_stream import describe as describe
from agentguard.wire.chat_stream import opening as opening
from agentguard.wire.chat_stream import outline as outline
from agentguard.wire.chat_stream import rest_of_stream as rest_of_stream
from agentguard.wire.chat_stream import streaming_body as streaming_body
from agentguard.wire.chat_stream import tools_named as tools_named
from agentguard.wire.chat_stream import words as words
from agentguard.wire.codec import (
    NATIVE_KEYS,
    TOP_LOGPROBS,
    ChatRequest,
    Choice,
    TokenCounts,
    count_at,
    not_understood,
    original_of,
    without,
)

NAME = "chat"
PATH = "/chat/completions"
LIMIT_KEYS = ("max_completion_tokens", "max_tokens")
STREAM_END = b"data: [DONE]\n\n"

_CUT_OFF = ("length", "model_length", "content_filter", "error", "insufficient_system_resource")
_REASONING = ("reasoning", "reasoning_content", "reasoning_details")


def read_request(body: Json) -> ChatRequest:
    if (body.get("n") or 1) != 1:
        raise InputError("The guard returns one choice: drop n, and set its k instead.")
    if body.get("functions"):
        raise InputError("The guard does not check the deprecated `functions`: use `tools`.")
    tools = [
        {"name": tool["custom"]["name"]} if "custom" in tool else tool
        for tool in body.get("tools") or ()
        # Any other type is a tool that the provider runs, such as Groq's browser_search.
        if tool.get("type", "function") in ("function", "custom")
    ]
    choice, stop = body.get("tool_choice"), body.get("stop") or ()
    if isinstance(choice, dict):
        choice = choice.get("function", {}).get("name")
    return ChatRequest(
        body.get("messages") or (),
        tools,
        {"auto": None, "any": "required"}.get(choice or "auto", choice),
        [stop] if isinstance(stop, str) else stop,
    )


def write_request(request: ChatRequest) -> Json:
    body: Json = {"messages": [without(m, *NATIVE_KEYS.values()) for m in request.messages]}
    if request.tools:
        body["tools"] = request.tools
    if choice := request.tool_choice:
        named = {"type": "function", "function": {"name": choice}}
        body["tool_choice"] = choice if choice in ("none", "required") else named
    if request.stop:
        body["stop"] = list(request.stop)
    return body


def output_format(body: Json) -> str:
    return str((body.get("response_format") or {}).get("type", "text"))


def optional_params(body: Json, *, logprobs: bool, stream: bool, limit: int | None) -> Json:
    params: Json = {
        "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens": limit
    }
    if logprobs and not body.get("logprobs"):
        params |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
    if stream:
        params["stream_options"] = {**(body.get("stream_options") or {}), "include_usage": True}
    return params


def read_reply(reply: Json) -> list[Choice]:
    if not isinstance(reply, dict) or not isinstance(reply.get("choices"), list):
        raise not_understood(reply, "choices")
    choices = []
    for choice in reply["choices"]:
        if not isinstance(choice, dict) or not isinstance(choice.get("message"), dict):
            raise not_understood(reply, "message")
        message, ending = choice["message"], choice.get("finish_reason")
        action = Action.from_message(message)
        choices.append(
            Choice(
                action,
                {**reply, "choices": [{**choice, "index": 0}]},
                finished=ending not in _CUT_OFF,
                logprobs=_logprobs(choice, "refusal" if message.get("refusal") else "content"),
                thought=any(map(action.provider_fields.get, (*_REASONING, "content")))
                or bool(read_usage(reply.get("usage") or {}).reasoning),
                refused=bool(message.get("refusal")) or ending == "content_filter",
            )
        )
    return choices


def _logprobs(choice: Json, part: str) -> list[Json]:
    logprobs = choice.get("logprobs")
    if not isinstance(logprobs, dict):
        return []
    if "token_logprobs" not in logprobs:
        return logprobs.get(part) or []
    # Together gives columns, as the older Completions API did.
    columns = (logprobs.get(key) or () for key in ("tokens", "token_logprobs", "top_logprobs"))
    return [
        {"token": token, "logprob": logprob, "top_logprobs": top if isinstance(top, list) else ()}
        for token, logprob, top in zip_longest(*columns)
    ]


def read_usage(usage: Json) -> TokenCounts:
    prompt = count_at(usage, "prompt_tokens")
    return TokenCounts(
        prompt,
        # Gemini and xAI bill thinking in the total, and leave it out of completion_tokens.
        max(count_at(usage, "completion_tokens"), count_at(usage, "total_tokens") - prompt),
        count_at(usage, "prompt_tokens_details", "cached_tokens"),
        count_at(usage, "completion_tokens_details", "reasoning_tokens"),
    )


def write_usage(counts: TokenCounts) -> Json:
    return {
        "prompt_tokens": counts.prompt,
        "completion_tokens": counts.completion,
        "total_tokens": counts.prompt + counts.completion,
        "prompt_tokens_details": {"cached_tokens": counts.cached},
        "completion_tokens_details": {"reasoning_tokens": counts.reasoning},
    }


def blank_reply(model: str) -> Json:
    return {
        "id": f"chatcmpl-{uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
    }


def with_action(reply: Json, action: Action, finished: bool = True) -> Json:
    choice = (reply.get("choices") or [{}])[0]
    message = choice.get("message") or {}
    originals, before = message.get("tool_calls") or [], Action.from_message(message)
    calls = []
    for call in action.tool_calls:
        original = Action.from_message({"tool_calls": [original_of(call, originals, "id")]})
        fields = original.tool_calls[0].provider_fields or call.provider_fields
        if original.tool_calls[0].name != call.name:
            fields = without(fields, "type")
        calls.append(call.model_copy(update={"provider_fields": fields}))
    fields = before.provider_fields or action.provider_fields
    if action.content != before.text:
        fields = without(fields, "annotations")  # Citations point into the old text.
    written = Action(text=action.content, tool_calls=calls, provider_fields=fields).to_message()
    if message.get("refusal") and action.content == before.text:
        written |= {"content": None, "refusal": message["refusal"]}
    ending = "tool_calls" if calls else "stop"
    if not finished:
        ending = choice["finish_reason"] if choice.get("finish_reason") in _CUT_OFF else "length"
    new = {"index": 0, "message": written, "finish_reason": ending, "logprobs": None}
    return {**reply, "choices": [choice | new]}


def without_logprobs(reply_or_event: Json) -> Json:
    choices = reply_or_event.get("choices") or []
    return {**reply_or_event, "choices": [{**choice, "logprobs": None} for choice in choices]}
