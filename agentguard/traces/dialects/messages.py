"""Finding the messages in a request, a response or a framework's objects."""

from __future__ import annotations

from typing import Any

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.traces.dialects.blocks import as_text, call_of, fill, is_block, result_of
from agentguard.traces.dialects.values import decoded, first

_SPELLINGS = {
    "system": "system",
    "developer": "developer",
    "user": "user human customer client visitor caller end_user enduser",
    "assistant": "assistant ai gpt chatgpt model bot chatbot agent bard bing support operator",
    "tool": "tool function observation function_response tool_result ipython",
    "call": "function_call tool_call",
}
_ROLES = {spelling: role for role, names in _SPELLINGS.items() for spelling in names.split()}
_CHAT_ROLES = frozenset(("system", "developer", "user", "assistant", "tool"))
_CHAT_PARTS = frozenset(("text", "image_url", "input_audio", "file", "refusal"))
_LISTS = (
    "messages",
    "conversations",
    "conversation",
    "contents",
    "input",
    "output",
    "generations",
    "prompts",
    "args",
)
_SINGLES = ("message", "prompt", "question", "query", "answer", "response", "result")


def role_of(name: object) -> str | None:
    """Return the role that a name such as "Human" or "AIMessage" stands for, or None."""
    if not isinstance(name, str):
        return None
    return _ROLES.get(name) or _ROLES.get(
        name.strip().lower().removesuffix("chunk").removesuffix("message")
    )


def read_messages(value: Any, role: str) -> list[Json]:
    """Return the messages in a request, a response, a list or a text, in OpenAI's format.

    A message that names no role of its own gets `role`.
    """
    if not value:
        return []
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    if isinstance(value, list):
        if len(value) == 2 and role_of(value[0]):
            return _message({"role": value[0], "content": value[1]})
        if all(isinstance(item, dict) and is_block(item) for item in value):
            return _message({"role": role, "content": value})
        return [message for item in value for message in read_messages(item, role)]
    if not isinstance(value, dict):
        return []
    if _is_chat_message(value):
        return [value]
    match value:  # Most of what a span holds, so it is spared the general way.
        case {"role": "user" | "assistant", "parts": [{"type": "text", "content": str()} as part]}:
            if len(value) == len(part) == 2:
                return [{"role": value["role"], "content": part["content"] or None}]
    if "lc" in value and "kwargs" in value:
        return read_messages({"role": role_of(value["id"][-1]), **value["kwargs"]}, role)
    if isinstance(value.get("data"), dict) and role_of(value.get("type")):
        return read_messages({**value["data"], "type": value["type"]}, role)
    if _speaker(value):
        return _message(value)
    if is_block(value):
        return _message({"role": role, "content": [value]})
    return _contained(value, role)


def read_exchange(given: Any, answer: Any) -> tuple[list[Json], list[Json]]:
    """Return the input and output messages of a traced call.

    An input or output that is not messages, such as a structured answer, becomes a message's text.
    """
    inputs, outputs = read_messages(given, "user"), read_messages(answer, "assistant")
    if not inputs and isinstance(given, dict):
        values = list((given.get("kwargs") or given).values())
        is_lone_text = len(values) == 1 and isinstance(values[0], str) and "content" not in given
        inputs = read_messages(values[0], "user") if is_lone_text else []
    if _is_data(answer, len(outputs)):
        outputs = [{"role": "assistant", "content": as_text(answer)}]
    return inputs, outputs


def _is_data(answer: Any, messages_found: int) -> bool:
    if not isinstance(answer, dict):
        return isinstance(answer, int | float)
    is_wrapper = not answer.keys().isdisjoint(("choices", "candidates", "lc", "message", *_LISTS))
    is_message = _speaker(answer) or isinstance(answer.get("content"), dict | list)
    return not (is_wrapper or is_message) and len(answer) > messages_found


def _contained(value: Json, role: str) -> list[Json]:
    if isinstance(value.get("content"), dict | list):
        return read_messages(value["content"], role)
    if choices := first(value, "choices", "candidates"):
        return read_messages(first(choices[0], "message", "content", "text"), "assistant")
    inner = first(value, *_LISTS, *_SINGLES)
    if not inner and isinstance(value.get("kwargs"), dict):
        inner = value["kwargs"]
    elif inner is None and "generation_info" in value:
        inner = value.get("text")
    instructions = first(value, "system", "instructions", "system_instruction")
    if isinstance(value.get("config"), dict):
        instructions = instructions or value["config"].get("system_instruction")
    messages = read_messages(inner, role)
    if instructions and messages and role == "user":
        return [{"role": "system", "content": as_text(instructions)}, *messages]
    return messages


def _speaker(value: Json) -> Any:
    kind = role_of(value.get("type"))
    return first(value, "role", "from", "speaker") or (kind if kind != "call" else None)


def _is_chat_message(message: Json) -> bool:
    """Whether it is in OpenAI's format already, and so is kept exactly as it is."""
    role, content, calls = message.get("role"), message.get("content"), message.get("tool_calls")
    if not isinstance(role, str) or role not in _CHAT_ROLES:
        return False
    if "parts" in message or "additional_kwargs" in message or message.get("function_call"):
        return False
    if calls and not (isinstance(calls, list) and all(map(_is_chat_call, calls))):
        return False
    if isinstance(content, list):
        return message.get("type") != "message" and all(map(_is_chat_part, content))
    return isinstance(content, str) or (content is None and ("content" in message or bool(calls)))


def _is_chat_part(part: Any) -> bool:
    kind = part.get("type") if isinstance(part, dict) else None
    return isinstance(kind, str) and kind in _CHAT_PARTS and kind in part


def _is_chat_call(call: Any) -> bool:
    function = call.get("function") if isinstance(call, dict) else None
    return (
        isinstance(function, dict)
        and isinstance(function.get("name"), str)
        and isinstance(function.get("arguments"), str)
    )


def _message(value: Json) -> list[Json]:
    role = role_of(_speaker(value))
    if role is None:
        raise InputError(f"the role {_speaker(value)!r:.40} is not user, assistant, system or tool")
    content = first(value, "content", "parts", "value", "text", "contents", "message")
    if role == "call":
        specs = decoded(content)
        specs = specs if isinstance(specs, list) else [specs]
        return [{"role": "assistant", "content": None, "tool_calls": list(map(call_of, specs))}]
    if role == "tool" and isinstance(content, dict) and content.get("type") == "function":
        return []  # Langfuse lists the tools on offer as messages.
    more = value.get("additional_kwargs") or {}
    old_call = value.get("function_call") or more.get("function_call")
    specs = decoded(value.get("tool_calls")) or more.get("tool_calls") or [old_call]
    message: Json = {"role": role, "content": None}
    calls = [call_of(spec) for spec in specs if spec]
    results: list[Json] = []
    is_blocks = isinstance(content, list) and all(isinstance(b, dict | str) for b in content)
    if is_blocks and (role != "tool" or any(isinstance(b, dict) and is_block(b) for b in content)):
        results = fill(message, calls, content)
    elif content is not None:
        message["content"] = as_text(content)
    if role == "tool" and not results:
        return [result_of({**value, "id": None, "content": message["content"]})]
    if calls:
        message |= {"role": "assistant", "tool_calls": calls}
    if value.get("name") and role != "tool":
        message["name"] = value["name"]
    is_empty = not (message["content"] or calls or "reasoning_content" in message)
    return results if results and (is_empty or role == "tool") else [*results, message]
