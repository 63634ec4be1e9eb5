"""Messages as any provider or framework spells them, read into OpenAI's chat format."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from agentguard.errors import InputError
from agentguard.models.tool_prompt import text_of
from agentguard.traces.conversation import Json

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
_TEXTS = (None, "text", "input_text", "output_text")
_TEXT_KEYS = {
    "type",
    "text",
    "content",
    "annotations",
    "citations",
    "cache_control",
    "logprobs",
    "meta",
}
_MEDIA = ("image", "image_url", "input_image", "input_audio", "document", "file", "blob", "uri")
_THOUGHTS = ("thinking", "reasoning", "redacted_thinking")
_CALLS = ("tool_use", "tool_call", "function_call", "server_tool_use", "custom_tool_call")
_RESULTS = ("tool_result", "tool_call_response", "function_call_output", "custom_tool_call_output")
_WRAPPED_CALLS = ("toolUse", "functionCall", "function_call")
_WRAPPED_RESULTS = ("toolResult", "functionResponse", "function_response")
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

JSON = json.JSONDecoder(parse_constant=lambda _: None)
"""Reads the NaN that data frames write for a missing value as null."""


def role_of(name: object) -> str | None:
    if not isinstance(name, str):
        return None
    return _ROLES.get(name.strip().lower().removesuffix("chunk").removesuffix("message"))


def first(record: Mapping[str, Any], *names: str) -> Any:
    for name in names:
        if (value := record.get(name)) is not None and value != "":
            return value
    return None


def decoded(value: Any) -> Any:
    """Exporters hold structures as JSON text, and some encode that text again."""
    while isinstance(value, str) and value[:1] in ("{", "[", '"'):
        try:
            value = JSON.decode(value)
        except ValueError:
            break
    return value


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    is_blocks = isinstance(value, list) and value and all(map(_is_text_block, value))
    if is_blocks:
        return "\n".join(str(first(block, "text", "content") or "") for block in value)
    return json.dumps(value, ensure_ascii=False, default=str)


def _is_text_block(block: Any) -> bool:
    if not isinstance(block, dict):
        return False
    is_typed = block.get("type") in _TEXTS[1:] and block.keys() <= _TEXT_KEYS
    return is_typed or block.keys() == {"text"}


def call_of(spec: Json) -> Json:
    function = spec["function"] if isinstance(spec.get("function"), dict) else spec
    arguments = first(function, "arguments", "input", "args", "parameters")
    return {
        "id": first(spec, "call_id", "toolUseId", "id"),
        "type": "function",
        "function": {
            "name": str(function.get("name") or ""),
            "arguments": arguments
            if isinstance(arguments, str)
            else json.dumps({} if arguments is None else arguments, ensure_ascii=False),
        },
    }


def result_of(spec: Json) -> Json:
    output = first(spec, "content", "response", "result", "output")
    id = first(spec, "tool_use_id", "toolUseId", "call_id", "tool_call_id", "id")
    result = {"role": "tool", "tool_call_id": id, "content": as_text(output)}
    if spec.get("name"):
        result["name"] = str(spec["name"])
    if spec.get("is_error") or spec.get("status") == "error":
        result["is_error"] = True
    return result


def read_messages(value: Any, role: str) -> list[Json]:
    """The messages in a request, a response, a list or a text. `role` is for those with none."""
    if not value:
        return []
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    if isinstance(value, list):
        if len(value) == 2 and role_of(value[0]):
            return _message({"role": value[0], "content": value[1]})
        if all(isinstance(item, dict) and _is_block(item) for item in value):
            return _message({"role": role, "content": value})
        return [message for item in value for message in read_messages(item, role)]
    if not isinstance(value, dict):
        return []
    if is_chat_message(value):
        return [value]
    if "lc" in value and "kwargs" in value:
        return read_messages({"role": role_of(value["id"][-1]), **value["kwargs"]}, role)
    if isinstance(value.get("data"), dict) and role_of(value.get("type")):
        return read_messages({**value["data"], "type": value["type"]}, role)
    if _speaker(value):
        return _message(value)
    if _is_block(value):
        return _message({"role": role, "content": [value]})
    return _contained(value, role)


def read_exchange(given: Any, answer: Any) -> tuple[list[Json], list[Json]]:
    """What is not messages, such as a structured answer or a function's argument, is its text."""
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


def from_json_text(content: Any) -> Any:
    """Content blocks can come as JSON text. Any other JSON is what somebody wrote."""
    blocks = decoded(content) if isinstance(content, str) and content.startswith("[{") else None

    def is_known(block: Any) -> bool:
        if not isinstance(block, dict) or block.get("type") in _TEXTS[1:]:
            return _is_text_block(block)
        return (
            _is_block(block)
            or block.get("type") in _MEDIA
            or block.keys() <= {"image", "reasoningContent"}
        )

    return blocks if isinstance(blocks, list) and all(map(is_known, blocks)) else content


def _is_block(item: Json) -> bool:
    if "role" in item:
        return False
    if item.get("type") in (*_TEXTS[1:], *_THOUGHTS, *_CALLS, *_RESULTS):
        return True
    return item.keys() == {"text"} or not item.keys().isdisjoint(_WRAPPED_CALLS + _WRAPPED_RESULTS)


def is_chat_message(message: Json) -> bool:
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
    if is_blocks and (role != "tool" or any(isinstance(b, dict) and _is_block(b) for b in content)):
        results = _fill(message, calls, content)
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


def _fill(message: Json, calls: list[Json], blocks: list[Any]) -> list[Json]:
    """Sort content blocks into the message and its calls. Gives the tool results among them."""
    parts, thoughts, results, had_calls = [], [], [], bool(calls)
    for block in blocks:
        block = {"text": block} if isinstance(block, str) else block
        kind = block.get("type")
        if call := block if kind in _CALLS else first(block, *_WRAPPED_CALLS):
            # LangChain keeps the provider's blocks beside its own list of the same calls.
            calls += [] if had_calls else [call_of(call)]
        elif result := block if kind in _RESULTS else first(block, *_WRAPPED_RESULTS):
            results.append(result_of(result))
        elif kind in _THOUGHTS:
            thoughts.append(as_text(first(block, "thinking", "content", "reasoning", "text")))
        elif kind in _TEXTS and (text := first(block, "text", "content")) is not None:
            parts.append({"type": "text", "text": as_text(text)})
        elif kind not in _TEXTS[1:]:
            parts.append(block)
    if all(part.get("type") == "text" for part in parts):
        message["content"] = "\n".join(part["text"] for part in parts) or None
    else:
        message["content"] = parts
    if any(thoughts):
        message["reasoning_content"] = "\n".join(filter(None, thoughts))
    return results


def calls_of(message: Json) -> list[Json]:
    return message.get("tool_calls") or []


def one_line(message: Json) -> str:
    calls = (f"{c['function']['name']}({c['function']['arguments']})" for c in calls_of(message))
    return " ".join(" ".join([text_of(message), *calls]).split())


def with_calls_joined(messages: list[Json]) -> list[Json]:
    """Some formats give each call of one answer a message of its own."""
    joined: list[Json] = []
    for message in messages:
        follows_answer = joined and joined[-1]["role"] == message["role"] == "assistant"
        if follows_answer and not (text_of(message) and text_of(joined[-1])):
            calls = [*calls_of(joined[-1]), *calls_of(message)]
            content = joined[-1].get("content") or message.get("content")
            joined[-1] = {**joined[-1], **message, "content": content}
            joined[-1] |= {"tool_calls": calls} if calls else {}
        else:
            joined.append(message)
    return joined


def with_results_linked(messages: list[Json]) -> list[Json]:
    """Give an id to each call that lacks one, and each result the id of its call."""
    ids: Iterator[str] = (f"call_{number}" for number in count(1))
    linked, waiting = [], []
    for message in messages:
        if calls := message.get("tool_calls"):
            waiting = [call if call.get("id") else {**call, "id": next(ids)} for call in calls]
            message = message if waiting == calls else {**message, "tool_calls": list(waiting)}
        elif message["role"] == "tool" and waiting:
            call = waiting.pop(call_answered_by(message, waiting))
            if not message.get("tool_call_id"):
                message = {**message, "tool_call_id": call["id"]}
        linked.append(message)
    return linked


def call_answered_by(result: Json, calls: list[Json]) -> int:
    """By its id, or else by its tool's name, or else in order."""
    id, name = result.get("tool_call_id"), result.get("name")
    by_id = (index for index, call in enumerate(calls) if id and call.get("id") == id)
    by_name = (index for index, call in enumerate(calls) if call["function"]["name"] == name)
    return next(by_id, next(by_name, 0))
