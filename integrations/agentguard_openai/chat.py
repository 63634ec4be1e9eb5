"""The caller's side of Chat Completions: reading a request, and writing its answer."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from uuid import uuid4

from agentguard import Action, InputError, Usage
from agentguard.models import Prompt
from agentguard.models.openai import APIS, Json

API = APIS["chat"]
STREAM_END = b"data: [DONE]\n\n"


def prompt_of(body: Json) -> Prompt:
    if (body.get("n") or 1) != 1:
        raise InputError("The guard returns one choice: drop n, and set its k instead.")
    if body.get("functions"):
        raise InputError("The guard does not check the deprecated `functions`: use `tools`.")
    tools = [
        {"name": tool["custom"]["name"]} if "custom" in tool else tool
        for tool in body.get("tools") or ()
    ]
    choice, stop = body.get("tool_choice"), body.get("stop") or ()
    if isinstance(choice, dict):
        choice = choice.get("function", {}).get("name")
    return Prompt.checked(
        body.get("messages") or (),
        tools,
        tool_choice=None if choice == "auto" else choice,
        stop=[stop] if isinstance(stop, str) else stop,
    )


def output_format(body: Json) -> str:
    return str((body.get("response_format") or {}).get("type", "text"))


def blank_reply(model: str) -> Json:
    return {
        "id": f"chatcmpl-{uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
    }


def with_action(reply: Json, action: Action, finished: bool = True) -> Json:
    reason = "length" if not finished else "tool_calls" if action.tool_calls else "stop"
    choice = {"index": 0, "message": action.to_message(), "finish_reason": reason, "logprobs": None}
    return {**reply, "choices": [choice]}


def with_usage(reply: Json, usage: Usage) -> Json:
    totals = {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.tokens,
    }
    return {**reply, "usage": (reply.get("usage") or {}) | totals}


def opening(reply: Json) -> list[Json]:
    return [_chunk(reply, {"role": "assistant", "content": ""})]


def words(reply: Json, text: str) -> Json:
    return _chunk(reply, {"content": text})


def rest_of_stream(reply: Json, sent: Sequence[Json], body: Json) -> Iterator[Json]:
    """The events that complete `reply`, after those already sent."""
    choice = reply["choices"][0]
    delta = {key: value for key, value in choice["message"].items() if value}
    calls = delta.pop("tool_calls", ())
    if sent:
        shown = "".join(API.describe(event)[0] for event in sent)
        delta = {"content": delta.get("content", "").removeprefix(shown)}
    if any(delta.values()):
        yield _chunk(reply, delta, logprobs=None if sent else choice.get("logprobs"))
    if calls:
        yield _chunk(reply, {"tool_calls": [{**call, "index": i} for i, call in enumerate(calls)]})
    last = _chunk(reply, {}, finish_reason=choice.get("finish_reason") or "stop")
    if (body.get("stream_options") or {}).get("include_usage"):
        yield last
        last = {**last, "choices": [], "usage": reply["usage"]}
    yield {**last, "agentguard": reply["agentguard"]}


def _chunk(reply: Json, delta: Json, **choice: object) -> Json:
    kept: Json = {key: reply[key] for key in ("id", "created", "model") if key in reply}
    choices = [{"index": 0, "delta": delta, "finish_reason": None, **choice}]
    return {**kept, "object": "chat.completion.chunk", "choices": choices}
