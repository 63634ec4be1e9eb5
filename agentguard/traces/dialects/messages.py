"""Finding the messages in a request, a response or a framework's objects."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from agentguard.errors import InputError
from agentguard.messages import Json, text_of
from agentguard.traces.dialects.blocks import (
    as_text,
    call_of,
    is_block,
    is_call_list,
    messages_of_blocks,
    result_of,
)
from agentguard.traces.dialects.calls import calls_of
from agentguard.traces.dialects.printed import PRINTED_MESSAGE, from_python
from agentguard.traces.dialects.spellings import (
    CALL_KEYS,
    CONTENT_KEYS,
    LIST_KEYS,
    SINGLE_KEYS,
    SPEAKER_KEYS,
    SYSTEM_KEYS,
    VAGUE_SPEAKER_KEYS,
    is_chat_message,
    role_of,
)
from agentguard.traces.dialects.values import NamedFields, decoded, first, first_at


class Dialect:
    """Reads messages, however a provider or framework spells them, into OpenAI's chat format.

    Args:
        roles: The role that each unusual name stands for, such as {"Kunde": "user"}.
        fields: Where a message has its `role` and its `text`, if not in a usual place.
    """

    def __init__(self, roles: Mapping[str, str], fields: NamedFields) -> None:
        self._roles = {name.strip().lower(): role for name, role in roles.items()}
        self._fields = fields
        self._is_custom = bool(roles or {"role", "text"} & fields.paths.keys())

    def role(self, name: object) -> str | None:
        """Return the role that a name stands for, or None if the name is unknown."""
        return role_of(self._roles.get(str(name).strip().lower(), name) if self._roles else name)

    def speaker(self, value: Json) -> Any:
        """Return the name of a message's role as it is written, or None for any other object."""
        name = self._fields.get(value, "role") if self._is_custom else None
        if name is not None or (name := first(value, *SPEAKER_KEYS)) is not None:
            return name
        names = (value[key] for key in VAGUE_SPEAKER_KEYS if key in value)
        names = (first(name, "role", "type") if isinstance(name, dict) else name for name in names)
        return next((name for name in names if self.role(name) not in (None, "call")), None)

    def messages(self, value: Any, role: str) -> list[Json]:
        """Return the messages in a request, a response, a list or a text.

        A message that names no role of its own gets `role`.
        """
        if not value:
            return []
        if isinstance(value, str):
            return [{"role": role, "content": value}]
        if isinstance(value, list):
            if len(value) == 2 and isinstance(value[0], str) and self.role(value[0]):
                return self._message({"content": value[1]}, value[0])
            if all(isinstance(item, dict) and is_block(item) for item in value):
                return self._blocks(value, role)
            messages: list[Json] = []
            for item in value:
                messages += self.entry(item, role, messages)
            return messages
        return self._object(value, role) if isinstance(value, dict) else []

    def entry(self, item: Any, role: str, before: list[Json]) -> list[Json]:
        """Return the messages in one member of a list. `before` has the list's earlier messages."""
        if isinstance(item, dict):
            if not self._is_custom and is_chat_message(item):
                return [item]
            # LangChain for JavaScript gives a tool's result the tool's name as its role.
            if (name := item.get("role")) and not self.role(name) and name in _called(before):
                item = {**item, "role": "tool", "name": name}
        elif isinstance(item, str) and PRINTED_MESSAGE.match(item):
            item = from_python(item)
        return self.messages(item, role)

    def exchange(self, given: Any, answer: Any) -> tuple[list[Json], list[Json]]:
        """Return the input and output messages of a traced call.

        An input or output that is not messages, such as a structured answer, becomes a message's
        text.
        """
        inputs, outputs = self.messages(given, "user"), self.messages(answer, "assistant")
        if not inputs and isinstance(given, dict):
            values = list((given.get("kwargs") or given).values())
            is_lone_text = len(values) == 1 and type(values[0]) is str and "content" not in given
            inputs = self.messages(values[0], "user") if is_lone_text else []
        if self._is_data(answer, len(outputs)):
            outputs = [{"role": "assistant", "content": as_text(answer)}]
        return inputs, outputs

    def _is_data(self, answer: Any, messages_found: int) -> bool:
        if isinstance(answer, list):
            return not messages_found and any(answer)
        if not isinstance(answer, dict):
            return isinstance(answer, int | float)
        wrappers = ("choices", "candidates", "lc", "message", "parts", *CALL_KEYS, *LIST_KEYS)
        is_message = self.speaker(answer) or isinstance(answer.get("content"), dict | list)
        is_known = is_message or is_block(answer) or not answer.keys().isdisjoint(wrappers)
        return not is_known and len(answer) > messages_found

    def _object(self, value: Json, role: str) -> list[Json]:
        if self._is_custom and (name := self.speaker(value)) is not None:
            text = self._fields.get(value, "text")
            value = value | {"role": self.role(name) or name}
            value |= {} if text is None else {"content": text}
        if is_chat_message(value):
            return [value]
        match value:  # Most of what a span holds has this shape, so it gets a quicker path.
            case {"role": "user" | "assistant", "parts": [{"type": "text"} as part]}:
                if len(value) == len(part) == 2 and isinstance(part.get("content"), str):
                    return [{"role": value["role"], "content": part["content"] or None}]
            case {"kind": "request", "parts": list(parts)}:  # Each of pydantic-ai's has a role.
                roles = ({"role": self.role(p["part_kind"]) or "user"} | p for p in parts)
                return self.messages(list(roles), role)
            case {"kind": "response", "parts": list(parts)}:
                return self._blocks([p | {"type": p["part_kind"]} for p in parts], "assistant")
        if "lc" in value and "kwargs" in value:
            return self.messages({"role": role_of(value["id"][-1]), **value["kwargs"]}, role)
        if isinstance(value.get("data"), dict) and role_of(value.get("type")):
            return self.messages({**value["data"], "type": value["type"]}, role)
        if (name := self.speaker(value)) is not None:
            return self._message(value, name)
        if is_block(value):
            return self._blocks([value], role)
        if first_at(value, " ".join(CALL_KEYS)) or value.keys() - {"role"} == {"parts"}:
            return self._message(value, role)
        return self._contained(value, role)

    def _blocks(self, blocks: list[Json], role: str) -> list[Json]:
        """Read blocks that are in no message. Some, such as a hidden thought, give nothing."""
        messages = self._message({"content": blocks}, role)
        return [message for message in messages if message["content"] or len(message) > 2]

    def _contained(self, value: Json, role: str) -> list[Json]:
        if isinstance(value.get("content"), dict | list):
            return self.messages(value["content"], role)
        if choices := first(value, "choices", "candidates"):
            return self.messages(first(choices[0], "message", "content", "text"), "assistant")
        inner = first(value, *LIST_KEYS, *SINGLE_KEYS)
        if not inner and isinstance(value.get("kwargs"), dict):
            inner = value["kwargs"]
        elif inner is None and ("generation_info" in value or "generationInfo" in value):
            inner = value.get("text")
        messages = self.messages(inner, role)
        if messages and role == "user" and (system := first_at(value, SYSTEM_KEYS)):
            text = "\n".join(map(text_of, self.messages(system, "system"))) or as_text(system)
            return [{"role": "system", "content": text}, *messages]
        return messages

    def _message(self, value: Json, speaker: Any) -> list[Json]:
        role = self.role(speaker)
        if role is None:
            raise unknown_role(speaker)
        content = first_at(value, CONTENT_KEYS)
        if isinstance(content, dict) and ("parts" in content or is_block(content)):
            content = content.get("parts", [content])
        if role == "call" or _holds_calls(value, role, content):
            specs = decoded(content)
            calls = list(map(call_of, specs if isinstance(specs, list) else [specs]))
            return [{"role": "assistant", "content": None, "tool_calls": calls}]
        if role == "tool" and isinstance(content, dict) and content.get("type") == "function":
            return []  # Langfuse lists the tools on offer as messages.
        more = value.get("additional_kwargs") or {}
        old_call = value.get("function_call") or more.get("function_call")
        specs = decoded(first_at(value, " ".join(CALL_KEYS))) or more.get("tool_calls")
        calls = [call_of(spec) for spec in specs or [old_call] if spec]
        is_blocks = isinstance(content, list) and all(isinstance(b, dict | str) for b in content)
        if role == "tool" and not (is_blocks and any(map(_is_block, content))):
            return [result_of({**value, "id": None, "content": content})]
        blocks = content if is_blocks else [as_text(content)] if content is not None else []
        messages = messages_of_blocks(role, blocks, calls)
        if role == "tool":
            results = [message for message in messages if "tool_call_id" in message]
            return results or [result_of({**value, "id": None, "content": messages[0]["content"]})]
        named = {"name": value["name"]} if value.get("name") else {}
        return [message if message["role"] == "tool" else message | named for message in messages]


def unknown_role(name: object) -> InputError:
    """Return the error for a role that has no known meaning, with the option that gives it one."""
    option = shlex.quote(f"{name!s:.40}=user")
    return InputError(f"the role {name!r:.40} is unknown: give --role {option}, or another role")


def _is_block(value: Any) -> bool:
    return isinstance(value, dict) and is_block(value)


def _holds_calls(message: Json, role: str, content: Any) -> bool:
    """Return whether a message's content is its list of calls, as Koog writes them."""
    is_unlinked = role == "tool" and not message.get("tool_call_id")
    is_call = message.get("finish_reason") == "tool_calls" and not message.get("tool_calls")
    return (is_unlinked or is_call) and is_call_list(decoded(content))


def _called(messages: list[Json]) -> Iterable[str]:
    latest = next((m for m in reversed(messages) if m["role"] != "tool"), {})
    return [call["function"]["name"] for call in calls_of(latest)]


USUAL = Dialect({}, NamedFields({}))
"""The dialect for input about which the user has said nothing."""


def read_messages(value: Any, role: str) -> list[Json]:
    """Return the messages in a request, a response, a list or a text, in OpenAI's format.

    A message that names no role of its own gets `role`.
    """
    return USUAL.messages(value, role)
