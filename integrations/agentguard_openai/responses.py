"""The caller's side of Responses: reading a request, and writing its answer."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any
from uuid import uuid4

from agentguard import Action, InputError, Usage
from agentguard.models import Prompt
from agentguard.models.openai import APIS, Json
from agentguard.models.openai.responses import call_of

API = APIS["responses"]
STREAM_END = b""

_BEFORE_STREAMING: dict[str, Json] = {
    "message": {"content": []},
    "function_call": {"arguments": ""},
}
_CHANGED = "_changed"
_TEXT_DELTA = "response.output_text.delta"


def prompt_of(body: Json) -> Prompt:
    if body.get("background"):
        raise InputError("A background response returns before it can be guarded: drop background.")
    items = body.get("input") or []
    messages = (
        [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    )
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        if "role" in item:
            messages.append({"role": item["role"], "content": item.get("content")})
        elif call := call_of(item):
            written = Action(tool_calls=[call]).to_message()
            if messages and messages[-1]["role"] == "assistant":
                messages[-1].setdefault("tool_calls", []).extend(written["tool_calls"])
            else:
                messages.append(written)
        elif "call_id" in item:
            if body.get("previous_response_id") and item["call_id"].endswith(_CHANGED):
                raise InputError(
                    "That call was changed in review, and the provider's response still holds "
                    "the original: send the history in place of previous_response_id."
                )
            messages.append(
                {"role": "tool", "tool_call_id": item["call_id"], "content": item.get("output")}
            )
    choice = body.get("tool_choice")
    if isinstance(choice, dict):
        choice = choice.get("name") if choice.get("type") == "function" else None
    # The history can be all on the provider's side, behind a response id or a stored prompt.
    if not messages and (body.get("previous_response_id") or body.get("prompt") or items):
        messages = [{"role": "user", "content": ""}]
    tools = list(_functions(body.get("tools") or ()))
    return Prompt.checked(messages, tools, tool_choice=None if choice == "auto" else choice)


def _functions(tools: Sequence[Json]) -> Iterator[Json]:
    for tool in tools:
        if tool["type"] == "namespace":
            yield from _functions(tool["tools"])
        elif tool["type"] == "function":
            yield tool
        else:
            yield {"name": tool.get("name") or f"{tool['type'].removesuffix('_use_preview')}_call"}


def output_format(body: Json) -> str:
    if body.get("previous_response_id"):
        return "previous_response_id"
    return str(((body.get("text") or {}).get("format") or {}).get("type", "text"))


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
    """Reasoning keeps its place, and so does the first message, which may have streamed."""
    built_in = {
        call.name
        for item in reply["output"]
        if item["type"] != "function_call" and (call := call_of(item))
    }
    for call in action.tool_calls:
        if call.name in built_in:
            raise InputError(f"Only function calls can be edited: approve or withhold {call.name}.")
    output = [item for item in reply["output"] if not call_of(item)]
    places = [index for index, item in enumerate(output) if item["type"] == "message"]
    place = places[0] if places else len(output)
    message = output[place] if places else _message(reply)
    output = [item for item in output if item["type"] != "message"]
    if action.content:
        output.insert(place, {**message, "content": [_part(action.content)]})
    output += [
        {
            "type": "function_call",
            "id": f"fc_{uuid4().hex}",
            "call_id": call["id"],
            "status": "completed",
            **call["function"],
        }
        for call in action.to_message().get("tool_calls", ())
    ]
    return {**reply, "output": output, "status": "completed" if finished else "incomplete"}


def marked_as_changed(reply: Json) -> Json:
    """With new call ids, so that a result cannot pass for that of the provider's own call."""
    output = [
        {**item, "call_id": item["call_id"] + _CHANGED} if item["type"] == "function_call" else item
        for item in reply["output"]
    ]
    return {**reply, "output": output}


def with_usage(reply: Json, usage: Usage) -> Json:
    details = {
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    totals = {
        "input_tokens": usage.prompt_tokens,
        "output_tokens": usage.completion_tokens,
        "total_tokens": usage.tokens,
    }
    return {**reply, "usage": details | (reply.get("usage") or {}) | totals}


def opening(reply: Json) -> list[Json]:
    begun = {**reply, "output": [{**_message(reply), "content": [_part("")]}]}
    return list(
        takewhile(lambda event: event["type"] != _TEXT_DELTA, rest_of_stream(begun, (), {}))
    )


def words(reply: Json, text: str) -> Json:
    place = {"item_id": _message(reply)["id"], "output_index": 0, "content_index": 0}
    return {"type": _TEXT_DELTA, **place, "delta": text, "logprobs": []}


def rest_of_stream(reply: Json, sent: Sequence[Json], body: Json) -> Iterator[Json]:
    """The events that complete `reply`, after those already sent, the last of which was text."""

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
        at = {"item_id": item.get("id"), "output_index": index}
        blank = _BEFORE_STREAMING.get(item["type"], {})
        yield {
            "type": "response.output_item.added",
            "output_index": index,
            "item": {**item, **blank},
        }
        if item["type"] == "function_call":
            kind = "response.function_call_arguments"
            yield {"type": f"{kind}.delta", **at, "delta": item["arguments"]}
            yield {
                "type": f"{kind}.done",
                **at,
                "arguments": item["arguments"],
                "name": item["name"],
            }
        for number, part in enumerate(item["content"] if item["type"] == "message" else ()):
            yield from _part_events(part, {**at, "content_index": number})
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    ending = "incomplete" if reply.get("status") == "incomplete" else "completed"
    yield {"type": f"response.{ending}", "response": reply, "agentguard": reply.get("agentguard")}


def _part_events(part: Json, at: Json) -> Iterator[Json]:
    field = "refusal" if part["type"] == "refusal" else "text"
    logprobs = {"logprobs": part.get("logprobs") or []}
    yield {"type": "response.content_part.added", **at, "part": {**part, field: ""}}
    yield {"type": f"response.{part['type']}.delta", **at, "delta": part[field], **logprobs}
    yield {"type": f"response.{part['type']}.done", **at, field: part[field], **logprobs}
    yield {"type": "response.content_part.done", **at, "part": part}


def _message(reply: Json) -> Json:
    id = "msg_" + str(reply.get("id")).removeprefix("resp_")
    return {"type": "message", "id": id, "role": "assistant", "status": "completed"}


def _part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}
