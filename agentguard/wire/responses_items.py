"""Reading and rewriting the output items of the Responses format."""

from __future__ import annotations

from collections.abc import Sequence
from uuid import uuid4

from agentguard.errors import InputError
from agentguard.messages import Action, Json, ToolCall
from agentguard.messages.action import new_call_id
from agentguard.wire.codec import original_of, with_text, without

_BOOKKEEPING = ("id", "call_id", "type", "status", "name", "namespace", "caller", "created_by")
EMPTY_TEXT: Json = {"type": "output_text", "text": "", "annotations": []}


def call_of(item: Json) -> ToolCall | None:
    """Return an item as a call, or None. Built-in calls, such as `shell_call`, count too."""
    if not item.get("call_id") or not item.get("type", "").endswith("_call"):
        return None
    if item["type"] == "function_call":
        return ToolCall.from_json(item["name"], item.get("arguments") or "", item["call_id"])
    payload = without(item, *_BOOKKEEPING)
    return ToolCall.from_json(item.get("name") or item["type"], payload, item["call_id"])


def pending_calls(items: Sequence[Json]) -> list[Json]:
    """Return the calls that the client must run: those with no output item in `items`."""
    answered = {item.get("call_id") for item in items if item["type"].endswith("_output")}
    return [item for item in items if call_of(item) and item["call_id"] not in answered]


def action_of(items: Sequence[Json]) -> Action:
    """Return the text and the pending calls of a reply's output."""
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    return Action(
        text="".join(part.get("text") or part.get("refusal") or "" for part in parts),
        tool_calls=list(filter(None, map(call_of, pending_calls(items)))),
    )


def message_item(reply: Json) -> Json:
    """Return an empty message, for text that the provider did not write."""
    id = "msg_" + str(reply.get("id") or uuid4().hex).removeprefix("resp_")
    return {"type": "message", "id": id, "role": "assistant", "status": "completed", "content": []}


def rewritten(
    items: Sequence[Json], action: Action, new_message: Json, tools: Sequence[Json] = ()
) -> list[Json]:
    """Return output items that hold the action, and that OpenAI accepts as the next input.

    OpenAI wants each reasoning item to be followed by the item that first followed it, by id. So
    the action's calls take over the places and item ids of the old calls in order, and a reasoning
    item is removed if the call that followed it is removed.
    """
    originals = pending_calls(items)
    calls = [_call_item(call, originals, tools) for call in action.tool_calls]
    output: list[Json] = []
    for item in _with_text(items, action.content, new_message):
        if item not in originals:
            output.append(item)
        elif calls and (calls[0]["type"] == item["type"] or calls[0].get("id") == item.get("id")):
            output.append(without(calls.pop(0), "id") | {k: item[k] for k in ("id",) if k in item})
        else:
            while output and output[-1]["type"] == "reasoning":
                output.pop()
    # After reasoning, append calls without an id, because OpenAI then does not check their order.
    had_reasoning = any(item["type"] == "reasoning" for item in items)
    for call in calls:
        output.append(without(call, "id") | ({} if had_reasoning else {"id": f"fc_{uuid4().hex}"}))
    return output


def _call_item(call: ToolCall, originals: Sequence[Json], tools: Sequence[Json]) -> Json:
    original = original_of(call, originals, "call_id")
    before, call_id = call_of(original), {"call_id": call.id or new_call_id()}
    if before and before.name == call.name:
        if (before.arguments, before.unparsed) == (call.arguments, call.unparsed):
            return original | call_id
        if original["type"] == "function_call":
            return original | call_id | {"arguments": call.arguments_json}
        if unknown := call.arguments.keys() - before.arguments.keys():
            raise InputError(f"{call.name} has no argument {min(unknown)!r}: edit only its own.")
        return original | call_id | call.arguments
    item = {"type": "function_call", **call_id, "status": "completed", "name": call.name}
    for tool in tools:
        if any(inner.get("name") == call.name for inner in tool.get("tools") or ()):
            item["namespace"] = tool["name"]
        elif tool.get("type") == "custom" and tool.get("name") == call.name:
            return item | {"type": "custom_tool_call", "input": call.arguments.get("input")}
    return item | {"arguments": call.arguments_json}


def _with_text(items: Sequence[Json], text: str, new_message: Json) -> list[Json]:
    old, result = action_of(items).text, list(items)
    places = [index for index, item in enumerate(items) if item["type"] == "message"]
    if text == old:
        return result
    if not places:
        return [{**new_message, "content": [{**EMPTY_TEXT, "text": text}]}, *items]
    is_longer = text.startswith(old)
    for place in places[-1:] if is_longer else places:
        parts = [part for part in items[place]["content"] if is_longer or part["type"] != "refusal"]
        own = "".join(part.get("text", "") for part in parts)
        new = own + text.removeprefix(old) if is_longer else text if place == places[0] else ""
        result[place] = {**items[place], "content": with_text(parts, new, EMPTY_TEXT)}
    # Drop emptied messages, except straight after a reasoning item, which OpenAI wants followed.
    return [
        item if item.get("content") or index not in places else {**item, "content": [EMPTY_TEXT]}
        for index, item in enumerate(result)
        if index not in places
        or item["content"]
        or (index and items[index - 1]["type"] == "reasoning")
    ]
