"""Converting messages and tools between LangChain's format and the guard's."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, cast

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    convert_to_messages,
    convert_to_openai_messages,
    message_to_dict,
    messages_from_dict,
)
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.utils.function_calling import convert_to_openai_tool

from agentguard import Action, ToolCall
from agentguard.messages import Toolbox
from agentguard.messages.action import new_call_id
from agentguard.models import Message, Prompt
from agentguard.wire import chat
from agentguard.wire.codec import NATIVE_KEYS, with_text, without
from agentguard_langgraph.routes import current_thread, is_in_parents_thread

NATIVE = NATIVE_KEYS["langchain"]
_ORIGINAL = "agentguard_original"
"""The key in `additional_kwargs` of the answer as a provider wrote it, with its reasoning."""
_ROLES: dict[type, str] = {HumanMessage: "user", AIMessage: "assistant"}
_BYTES = "__base64__"
_REMEMBERED_TOOLS = 2048
_definitions: dict[int, tuple[Any, Any, Message]] = {}


class _History(Sequence[Message]):
    """LangChain messages in OpenAI's format. They are converted lazily, as few steps read them."""

    def __init__(self, messages: Sequence[BaseMessage]) -> None:
        self.sources = messages
        """The recorder compares these with the last step's, and converts only the new ones."""

    @cached_property
    def _converted(self) -> list[dict[str, Any]]:
        return _as_chat(self.sources)

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _as_chat(self.sources[index])
        return self._converted[index]

    def __iter__(self) -> Iterator[Message]:
        return iter(self._converted)


def _as_chat(messages: Sequence[BaseMessage]) -> list[dict[str, Any]]:
    converted = []
    for message in messages:
        role = _ROLES.get(type(message))
        if role and _is_bare_text(message):
            # Most of a history is bare text, for which LangChain's converter is ten times slower.
            converted.append({"role": role, "content": message.content})
        elif isinstance(message, AIMessage) and _ORIGINAL in message.additional_kwargs:
            # A review may have changed the message since, so its action is written in afresh.
            reply = {"choices": [{"message": message.additional_kwargs[_ORIGINAL]}]}
            converted.append(chat.with_action(reply, to_action(message))["choices"][0]["message"])
        else:
            converted += convert_to_openai_messages([message])
    return converted


def _is_bare_text(message: BaseMessage) -> bool:
    has_calls = message.type == "ai" and cast(AIMessage, message).tool_calls
    return type(message.content) is str and not (
        has_calls or message.name or message.additional_kwargs
    )


def from_chat(message: Message) -> BaseMessage:
    """Return a chat message as LangChain's, with the reasoning that a LangChain model wrote."""
    if NATIVE not in message:
        return convert_to_messages([without(message, *NATIVE_KEYS.values())])[0]
    action, original = Action.from_message(message), load_message(message[NATIVE])
    if action.text != original.text:
        blocks = [block for block in original.content if isinstance(block, dict)]
        original.content = list(with_text(blocks, action.text, {"type": "text", "text": ""}))
    return with_calls(original, action.tool_calls)


def dump_message(message: AIMessage) -> dict[str, Any]:
    """Return a message as JSON data. Bytes, such as Bedrock's hidden reasoning, become base64."""

    def encoded(value: Any) -> Any:
        if isinstance(value, bytes):
            return {_BYTES: base64.b64encode(value).decode()}
        if isinstance(value, dict):
            return {key: encoded(item) for key, item in value.items()}
        return list(map(encoded, value)) if isinstance(value, list | tuple) else value

    return dict(encoded(message_to_dict(message)))


def load_message(data: Mapping[str, Any]) -> AIMessage:
    """Return the message that `dump_message` wrote."""

    def decoded(value: Any) -> Any:
        if isinstance(value, dict):
            if value.keys() == {_BYTES}:
                return base64.b64decode(value[_BYTES])
            return {key: decoded(item) for key, item in value.items()}
        return list(map(decoded, value)) if isinstance(value, list) else value

    (message,) = messages_from_dict([decoded(dict(data))])
    assert isinstance(message, AIMessage)
    return message


def to_prompt(
    messages: Sequence[BaseMessage],
    tools: Sequence[Any],
    tool_choice: Any = None,
    stop: Sequence[str] | None = None,
) -> Prompt:
    """Return what a chat model was asked as the guard's prompt, under the current thread's id."""
    if not messages:
        return Prompt.checked([], None)
    if isinstance(tool_choice, Mapping):
        tool_choice = tool_choice.get("function", tool_choice).get("name")
    choices = {"auto": None, "any": "required", True: "required", False: None}
    definitions = map(definition_of, tools)
    return Prompt(
        _History(messages),
        # A provider's built-in tools have no name, and run on its side.
        Toolbox((tool for tool in definitions if "name" in tool.get("function", tool)), tools),
        choices.get(tool_choice, tool_choice),
        [stop] if isinstance(stop, str) else stop or (),
        current_thread(),
        is_delegated=is_in_parents_thread(),
    )


def definition_of(tool: Any) -> Message:
    """Return a tool's definition. Building it is slow, so it is kept until the tool changes."""
    if isinstance(tool, dict):
        # Convert a dict that is a schema. Any other dict is already in a provider's own format, as
        # a built-in tool is.
        is_schema = "title" in tool or "toolSpec" in tool or ("name" in tool and "type" not in tool)
        return convert_to_openai_tool(tool) if is_schema else tool
    state = [getattr(tool, name, None) for name in ("name", "description", "args_schema")]
    known = _definitions.get(id(tool))
    if known is None or known[1] != state:
        if len(_definitions) >= _REMEMBERED_TOOLS:
            _definitions.clear()
        known = _definitions[id(tool)] = tool, state, convert_to_openai_tool(tool)
    return known[2]


def to_action(message: AIMessage) -> Action:
    """Return a message's text and calls, the ones that do not parse included."""
    calls = [ToolCall.from_json(c["name"], c["args"], c["id"]) for c in message.tool_calls]
    calls += [
        ToolCall(name=call["name"] or "unknown", id=call["id"], unparsed=call["args"] or "")
        for call in message.invalid_tool_calls
    ]
    return Action(text=str(message.text), tool_calls=calls)


def to_message(action: Action) -> AIMessage:
    """Return an action as a message. A call without an id gets one, in the action too."""
    message = AIMessage(action.content)
    for call in action.tool_calls:
        call.id = call.id or new_call_id()
        if call.unparsed is None:
            message.tool_calls.append(
                {"type": "tool_call", "id": call.id, "name": call.name, "args": call.arguments}
            )
        else:
            message.invalid_tool_calls.append(
                {
                    "type": "invalid_tool_call",
                    "id": call.id,
                    "name": call.name,
                    "args": call.unparsed,
                    "error": None,
                }
            )
    if any(part.provider_fields for part in (action, *action.tool_calls)):
        message.additional_kwargs[_ORIGINAL] = action.to_message()
    return message


def to_chunk(message: AIMessage) -> AIMessageChunk:
    """Return a whole message as one chunk of a stream."""
    calls = [
        tool_call_chunk(id=call.id, name=call.name, args=call.arguments_json, index=index)
        for index, call in enumerate(to_action(message).tool_calls)
    ]
    kept = ("content", "additional_kwargs", "response_metadata", "usage_metadata", "id", "name")
    chunk = AIMessageChunk(
        **{name: getattr(message, name) for name in kept}, tool_call_chunks=calls
    )
    chunk.tool_calls, chunk.invalid_tool_calls = message.tool_calls, message.invalid_tool_calls
    return chunk


def with_calls(message: AIMessage, calls: Sequence[ToolCall]) -> AIMessage:
    """Return the message with exactly these calls, also in the provider's own copies of them."""
    before = {call.id: call for call in to_action(message).tool_calls}
    after = {call.id: call for call in calls}
    content = message.content
    if isinstance(content, list):
        content = []
        for block in message.content:
            call_id = block.get("call_id", block.get("id")) if isinstance(block, dict) else None
            if call_id is None or call_id not in before or before[call_id] == after.get(call_id):
                content.append(block)
            elif call_id in after and isinstance(block, dict):
                content.append(_rewritten(block, after[call_id]))
    stale = ("tool_calls", "function_call")
    return message.model_copy(
        update={
            "content": content,
            "additional_kwargs": {
                k: v for k, v in message.additional_kwargs.items() if k not in stale
            },
            "tool_calls": [
                {"type": "tool_call", "id": call.id, "name": call.name, "args": call.arguments}
                for call in calls
            ],
            "invalid_tool_calls": [],
        }
    )


def _rewritten(block: dict[str, Any], call: ToolCall) -> dict[str, Any]:
    forms: dict[str, Any] = {
        "input": call.arguments,
        "args": call.arguments,
        "arguments": call.arguments_json,
    }
    if block.get("type") == "custom_tool_call":  # LangChain calls its free text "__arg1".
        forms["input"] = call.arguments.get("__arg1", "")
    kept = {key: forms.get(key, value) for key, value in block.items() if key != "partial_json"}
    return kept | {"name": call.name}
