"""Rewriting OpenAI-format messages for chat templates that cannot express all of them."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentguard.errors import InputError
from agentguard.messages import Json, Message, ToolCall, text_of

_INSTRUCTIONS = """\
You have these tools:
<tools>{tools}</tools>

To use them, output only a list of calls in this format, and no other text:
<tool_call>[
{{"name": "tool_name", "arguments": {{"argument1": "value1", "argument2": "value2"}}}}
]</tool_call>
If no tool is needed, answer in plain words."""


@dataclass(frozen=True)
class JsonCalls:
    """Calls as JSON between two markers. The defaults match agentguard's own instructions."""

    opening: str = "<tool_call>"
    closing: str = "</tool_call>"
    listed: bool = True
    """True for one list of all the calls, False for a pair of markers around each call."""

    def write(self, functions: list[Json]) -> str:
        """Return the text of the calls, each given as `{"name": ..., "arguments": ...}`."""
        blocks: list[Any] = [functions] if self.listed else functions
        texts = (json.dumps(block, ensure_ascii=False) for block in blocks)
        return "\n".join(f"{self.opening}{text}{self.closing}" for text in texts)


def for_template(message: Message) -> Json:
    """Return the message as chat templates expect it: plain text, and arguments as objects."""
    role = {"developer": "system", "function": "tool"}.get(message["role"], message["role"])
    plain = {key: message[key] for key in ("name", "tool_call_id") if message.get(key)}
    # An assistant's other blocks are its reasoning or copies of its calls, so they can be left out.
    plain |= {"role": role, "content": text_of(message, strict=role != "assistant")}
    for call in message.get("tool_calls") or ():
        function = call.get("function") or {}
        if "name" not in function:
            raise InputError('A tool call in the history needs "function": {"name", "arguments"}.')
        arguments = ToolCall.from_json(function["name"], function.get("arguments", "")).arguments
        plain.setdefault("tool_calls", []).append(
            {**call, "function": {"name": function["name"], "arguments": arguments}}
        )
    return plain


def written_reply(text: str, calls: str) -> str:
    """Join a reply's words and the markup of its calls. Either may be empty."""
    return f"{text}\n{calls}" if text and calls else text or calls


def calls_as_text(messages: Sequence[Message], form: JsonCalls) -> list[Json]:
    """Move each assistant's calls into the text of its message."""
    turns = [dict(message) for message in messages]
    for turn in turns:
        if calls := turn.pop("tool_calls", None):
            written = form.write([call["function"] for call in calls])
            turn["content"] = written_reply(turn["content"], written)
    return turns


def results_as_text(messages: Sequence[Message]) -> list[Json]:
    """Turn each tool result into a user message."""
    return [
        {"role": "user", "content": f"<tool_response>{message['content']}</tool_response>"}
        if message["role"] == "tool"
        else dict(message)
        for message in messages
    ]


def tools_as_text(messages: Sequence[Message], tools: Sequence[Message]) -> list[Json]:
    """Describe the tools in a system message, and put calls and results in ordinary turns."""
    turns = results_as_text(calls_as_text(messages, JsonCalls()))
    if tools:
        listed = json.dumps(list(tools), ensure_ascii=False)
        instructions = {"role": "system", "content": _INSTRUCTIONS.format(tools=listed)}
        turns.insert(turns[0]["role"] == "system", instructions)
    return turns


def one_call_per_turn(messages: Sequence[Message]) -> list[Json]:
    """Split each turn with several calls into turns of one call, each followed by its result."""
    turns: list[Json] = []
    remaining = [dict(message) for message in reversed(messages)]
    while remaining:
        turn = remaining.pop()
        if len(turn.get("tool_calls", ())) < 2:
            turns.append(turn)
            continue
        results = []
        while remaining and remaining[-1]["role"] == "tool":
            results.append(remaining.pop())
        for index, call in enumerate(turn["tool_calls"]):
            turns.append(
                {**turn, "content": "" if index else turn["content"], "tool_calls": [call]}
            )
            ids = [result.get("tool_call_id") for result in results]
            if call.get("id") in ids:
                turns.append(results.pop(ids.index(call.get("id"))))
        turns += results
    return turns


def with_short_ids(messages: Sequence[Message]) -> list[Json]:
    """Replace each call id by nine letters and digits, the only form that some templates accept."""

    def short(id: object) -> str:
        return hashlib.sha256(repr(id).encode()).hexdigest()[:9]

    turns = [dict(message) for message in messages]
    for turn in turns:
        if turn["role"] == "tool":
            turn["tool_call_id"] = short(turn.get("tool_call_id"))
        if "tool_calls" in turn:
            turn["tool_calls"] = [{**c, "id": short(c.get("id"))} for c in turn["tool_calls"]]
    return turns


def alternating(messages: Sequence[Message], *, system_role: bool) -> list[Json]:
    """Join neighbouring messages of one role, because strict templates reject them.

    If `system_role` is False, system messages become user messages first.
    """
    turns: list[Json] = []
    for message in messages:
        role = "user" if message["role"] == "system" and not system_role else message["role"]
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += "\n\n" + message["content"]
        else:
            turns.append({"role": role, "content": message["content"]})
    return turns
