"""The Chat Completions format."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from agentguard.messages import Action, ToolCall, text_of
from agentguard.models.openai.wire import Json, not_understood
from agentguard.models.protocol import Prompt, Sample
from agentguard.models.remote import TOP_LOGPROBS, sample_from

PATH = "/chat/completions"
LIMIT_KEYS = ("max_completion_tokens", "max_tokens")
USAGE_KEYS = ("prompt_tokens", "completion_tokens")

_REPEATED_WHOLE = ("role", "id", "type", "name", "finish_reason", "format")
"""Stream fields that some servers repeat, where all others are continued."""


def body_of(prompt: Prompt) -> Json:
    body: Json = {"messages": list(prompt.messages)}
    if prompt.tools:
        body["tools"] = prompt.tools.definitions
    if choice := prompt.tool_choice:
        named = {"type": "function", "function": {"name": choice}}
        body["tool_choice"] = choice if choice in ("none", "required") else named
    if prompt.stop:
        body["stop"] = list(prompt.stop)
    return body


def wishes(body: Json, *, logprobs: bool, stream: bool, limit: int | None) -> Json:
    wanted: Json = {
        "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens": limit
    }
    if logprobs and not body.get("logprobs"):
        wanted |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
    if stream:
        wanted["stream_options"] = {**(body.get("stream_options") or {}), "include_usage": True}
    return wanted


def samples_of(reply: Json) -> list[Sample]:
    if not isinstance(reply, dict) or not isinstance(reply.get("choices"), list):
        raise not_understood(reply, "choices")
    details = (reply.get("usage") or {}).get("completion_tokens_details") or {}
    samples = []
    for choice in reply["choices"]:
        if not isinstance(choice, dict) or not isinstance(choice.get("message"), dict):
            raise not_understood(reply, "message")
        message, logprobs = choice["message"], choice.get("logprobs")
        part = "refusal" if message.get("refusal") else "content"
        action = Action(
            text=message.get("refusal") or text_of(message),
            tool_calls=list(map(_call, message.get("tool_calls") or ())),
        )
        reasoning = message.get("reasoning") or message.get("reasoning_content")
        samples.append(
            sample_from(
                action,
                _entries(logprobs, part) if isinstance(logprobs, dict) else None,
                finished=choice.get("finish_reason") not in ("length", "content_filter", "error"),
                thought=bool(reasoning or details.get("reasoning_tokens")),
                native={**reply, "choices": [{**choice, "index": 0}]},
            )
        )
    return samples


def _entries(logprobs: Json, part: str) -> list[Json] | None:
    if "token_logprobs" not in logprobs:
        return logprobs.get(part)
    # Together gives columns, as the older Completions API did.
    columns = (logprobs.get(key) or () for key in ("tokens", "token_logprobs", "top_logprobs"))
    return [
        {"token": token, "logprob": logprob, "top_logprobs": top if isinstance(top, list) else ()}
        for token, logprob, top in zip_longest(*columns)
    ]


def _call(call: Json) -> ToolCall:
    if custom := call.get("custom"):
        return ToolCall.from_json(custom["name"], {"input": custom.get("input")}, call.get("id"))
    function = call.get("function") or {}
    name = function.get("name") or "unknown"
    return ToolCall.from_json(name, function.get("arguments") or "", call.get("id"))


def describe(event: Json) -> tuple[str, bool]:
    for choice in event.get("choices") or ():
        delta = choice.get("delta") or {}
        return text_of(delta), bool(delta.get("tool_calls") or choice.get("finish_reason"))
    return "", False


def assemble(events: Sequence[Json]) -> tuple[Json, bool]:
    reply: Json = {}
    choices: dict[int, Json] = {}
    for event in events:
        if not isinstance(event.get("choices"), list) and not event.get("usage"):
            raise not_understood(event, "choices")
        reply |= {key: value for key, value in event.items() if value}
        for choice in event.get("choices") or ():
            _continue(choices.setdefault(choice.get("index", 0), {}), choice)
    for choice in choices.values():
        choice["message"] = choice.pop("delta", {})
    reply |= {"object": "chat.completion", "choices": list(choices.values())}
    return reply, bool(choices) and all(choice.get("finish_reason") for choice in choices.values())


def _continue(whole: Json, part: Json) -> None:
    for key, value in part.items():
        if value is None:
            continue
        if key == "tool_calls":
            for call in value:
                _continue(_call_slot(whole.setdefault(key, []), call), call)
        elif isinstance(value, dict):
            _continue(whole.setdefault(key, {}), value)
        elif isinstance(value, list):
            whole.setdefault(key, []).extend(value)
        elif isinstance(value, str) and key not in _REPEATED_WHOLE:
            whole[key] = whole.get(key, "") + value
        else:
            whole[key] = whole.get(key) or value


def _call_slot(calls: list[Json], part: Json) -> Json:
    """Calls are told apart by index, and by id on servers that give them all the same index."""
    for call in reversed(calls):
        same_id = not part.get("id") or part["id"] == call.get("id", part["id"])
        if call.get("index") == part.get("index") and same_id:
            return call
    calls.append({})
    return calls[-1]


def without_logprobs(reply_or_event: Json) -> Json:
    choices: list[Any] = reply_or_event.get("choices") or []
    return {**reply_or_event, "choices": [{**choice, "logprobs": None} for choice in choices]}
