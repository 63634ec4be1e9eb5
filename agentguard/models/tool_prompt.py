"""Fitting OpenAI-format messages to chat templates, also to those that know nothing of tools."""

import json
from collections.abc import Sequence
from typing import Any

from agentguard.errors import InputError
from agentguard.messages import Message, ToolCall, text_of

_INSTRUCTIONS = """\
You have these tools:
<tools>{tools}</tools>

To use them, output only a list of calls in this format, and no other text:
<tool_call>[
{{"name": "tool_name", "arguments": {{"argument1": "value1", "argument2": "value2"}}}}
]</tool_call>
If no tool is needed, answer in plain words."""


def for_template(message: Message) -> dict[str, Any]:
    """Templates want plain text, and arguments as objects."""
    role = {"developer": "system", "function": "tool"}.get(message["role"], message["role"])
    plain = {key: message[key] for key in ("name", "tool_call_id") if message.get(key)}
    # An assistant's other blocks are its reasoning, or copies of its calls.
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
    return f"{text}\n{calls}" if text and calls else text or calls


def tools_as_text(messages: Sequence[Message], tools: Sequence[Message]) -> list[dict[str, Any]]:
    """Put the tools in the system message, and calls and results in ordinary turns."""
    turns = []
    for message in messages:
        role, text = message["role"], message["content"]
        if role == "tool":
            role, text = "user", f"<tool_response>{text}</tool_response>"
        elif calls := message.get("tool_calls"):
            listed = json.dumps([call["function"] for call in calls], ensure_ascii=False)
            text = written_reply(text, f"<tool_call>{listed}</tool_call>")
        turns.append({"role": role, "content": text})
    if tools:
        listed = json.dumps(list(tools), ensure_ascii=False)
        instructions = {"role": "system", "content": _INSTRUCTIONS.format(tools=listed)}
        turns.insert(turns[0]["role"] == "system", instructions)
    return turns


def alternating(messages: Sequence[Message], *, system_role: bool) -> list[dict[str, Any]]:
    """Join neighbours of one role, since strict templates refuse them."""
    turns: list[dict[str, Any]] = []
    for message in messages:
        role = "user" if message["role"] == "system" and not system_role else message["role"]
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += "\n\n" + message["content"]
        else:
            turns.append({"role": role, "content": message["content"]})
    return turns
