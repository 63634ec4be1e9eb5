"""The names under which providers and frameworks write roles and the parts of a message."""

from __future__ import annotations

from typing import Any

from agentguard.messages import Json

_SPELLINGS = {
    "system": "system system-prompt",
    "developer": "developer",
    "user": "user human customer client visitor caller end_user end-user enduser prompter "
    "user-prompt",
    "assistant": "assistant ai gpt chatgpt model bot chatbot agent bard bing gemini support "
    "operator",
    "tool": "tool function observation function_response tool_result toolresult tool_response "
    "ipython tool-return",
    "call": "function_call tool_call call",
}
_ROLES = {spelling: role for role, names in _SPELLINGS.items() for spelling in names.split()}

SPEAKER_KEYS = ("role", "from", "speaker")
"""An object with one of these keys is a message."""
VAGUE_SPEAKER_KEYS = ("type", "sender", "author", "source", "event")
"""An object with one of these keys is a message only if the value is a known role."""
CONTENT_KEYS = "parts content value text contents message utterance body blocks"
CALL_KEYS = ("tool_calls", "toolCalls")
SYSTEM_KEYS = "system instructions system_instruction systemInstruction config.system_instruction"
LIST_KEYS = (
    *("messages", "conversations", "conversation", "contents"),
    *("input", "output", "generations", "prompts", "args"),
)
"""Where a request or a response has its messages."""
SINGLE_KEYS = (
    *("message", "new_message", "prompt", "question", "query"),
    *("answer", "response", "result"),
)
"""Where a request or a response has its only message."""

_CHAT_ROLES = frozenset(("system", "developer", "user", "assistant", "tool"))
_CHAT_PARTS = frozenset(("text", "image_url", "input_audio", "file", "refusal"))
_FOREIGN_KEYS = frozenset(("parts", "additional_kwargs", "toolCalls", "toolCallId"))


def role_of(name: object) -> str | None:
    """Return the role that a name such as "Human" or "AIMessage" stands for, or None."""
    if not isinstance(name, str):
        return None
    return _ROLES.get(name) or _ROLES.get(
        name.strip().lower().removesuffix("chunk").removesuffix("message")
    )


def is_chat_message(message: Json) -> bool:
    """Return whether a message is in OpenAI's chat format already, and so is kept as it is."""
    role, content = message.get("role"), message.get("content")
    if not isinstance(role, str) or role not in _CHAT_ROLES:
        return False
    if type(content) is str and len(message) == 2 and role != "tool":
        return True
    calls = message.get("tool_calls")
    if not _FOREIGN_KEYS.isdisjoint(message) or message.get("function_call"):
        return False
    if calls and not (isinstance(calls, list) and all(map(_is_chat_call, calls))):
        return False
    if isinstance(content, list):
        return message.get("type") != "message" and all(map(_is_chat_part, content))
    if not content and message.get("error"):
        return False
    if isinstance(content, str):
        is_linked = role != "tool" or message.get("tool_call_id")
        return content[:1] != "[" or bool(calls or (is_linked and "finish_reason" not in message))
    return content is None and ("content" in message or bool(calls))


def _is_chat_part(part: Any) -> bool:
    kind = part.get("type") if isinstance(part, dict) else None
    return (
        isinstance(kind, str)
        and kind in _CHAT_PARTS
        and kind in part
        and type(part.get("text")) is not dict
    )


def _is_chat_call(call: Any) -> bool:
    function = call.get("function") if isinstance(call, dict) else None
    return (
        isinstance(function, dict)
        and isinstance(function.get("name"), str)
        and isinstance(function.get("arguments"), str)
    )
