"""The action types."""

import json
import math
import random
import re
import string
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

MAX_NESTING = 64
_FIRST_CALL = "first_call"


class Record(BaseModel):
    """The base of the public data types. Validators are built on first use, for quick imports."""

    model_config = ConfigDict(defer_build=True)


class _FromProvider(Record):
    """A value that can carry a provider's own fields. They are no part of its meaning."""

    provider_fields: dict[str, Any] = Field(
        default_factory=dict, exclude_if=lambda fields: not fields, repr=False
    )
    """What the provider wants back in the next request, such as its reasoning or a signature."""

    def __eq__(self, other: object) -> bool:
        ignored: dict[str, Any] = {"provider_fields": None}
        return type(other) is type(self) and vars(self) | ignored == vars(other) | ignored


class ToolCall(_FromProvider):
    """One call to a tool: its `name`, its parsed `arguments`, and the provider's `id` for it."""

    name: str
    arguments: dict[str, Any] = {}
    id: str | None = None
    unparsed: str | None = None
    """What the model wrote, when that could not be read as arguments."""

    @classmethod
    def from_json(cls, name: str, arguments: Any, id: str | None = None) -> "ToolCall":
        """A call whose arguments came as JSON text, as providers send them, or already parsed."""
        text = "(nested too deeply)"
        with suppress(ValueError, RecursionError):
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            parsed = STRICT_JSON.decode(text.strip() or "{}")
            if isinstance(parsed, dict) and _is_storable(parsed) and _is_storable(name):
                return cls(name=name, arguments=parsed, id=id)
        return cls.broken(name, text, id)

    @classmethod
    def broken(cls, name: str, text: str, id: str | None = None) -> "ToolCall":
        # Replace lone surrogates, which cannot be stored, so that the call can still be reviewed.
        name, text = (_SURROGATE.sub("\ufffd", part) for part in (name, text))
        return cls(name=name, id=id, unparsed=text)

    @property
    def arguments_json(self) -> str:
        if self.unparsed is not None:
            return self.unparsed
        return json.dumps(self.arguments, ensure_ascii=False)

    def __str__(self) -> str:
        pairs = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in self.arguments.items())
        return f"{self.name}({self.unparsed or ', '.join(pairs)})"


class Action(_FromProvider):
    """What the model does in one step: it says `text`, makes `tool_calls`, or does both."""

    text: str = ""
    """The reply, the words beside the tool calls, or the span that an extractor picked."""
    tool_calls: list[ToolCall] = []
    source: str | None = None
    """The whole reply, when an extractor picked `text` from it."""

    @property
    def content(self) -> str:
        """The text that belongs in the agent's history."""
        return self.text if self.source is None else self.source

    @classmethod
    def from_message(cls, message: Mapping[str, Any]) -> Self:
        """Return the action in an OpenAI-format assistant message, with its unknown fields."""
        content = message.get("content")
        fields = _unknown_fields(message, "role", "content", "refusal", "tool_calls")
        # Mistral and Databricks put reasoning in blocks beside the text.
        if isinstance(content, list) and (blocks := [b for b in content if not _is_text(b)]):
            fields["content"] = blocks
        calls = list(map(_read_call, message.get("tool_calls") or ()))
        # Gemini signs only the first call, and wants that signature on whichever call is first.
        if calls and (signature := _unknown_fields(calls[0].provider_fields, "type")):
            fields[_FIRST_CALL] = signature
        text = message.get("refusal") or visible_text(content)
        return cls(text=text, tool_calls=calls, provider_fields=fields)

    def to_message(self) -> dict[str, Any]:
        """Return the action as an OpenAI-format assistant message, for the agent's history."""
        message: dict[str, Any] = {
            "role": "assistant",
            **self.provider_fields,
            "content": self.content,
        }
        if blocks := self.provider_fields.get("content"):
            text = [{"type": "text", "text": self.content}] if self.content else []
            message["content"] = [*blocks, *text]
        signature = message.pop(_FIRST_CALL, {})
        if self.tool_calls:
            first, *others = map(_written_call, self.tool_calls)
            message["tool_calls"] = [signature | first, *others]
        return message

    def without_provider_fields(self) -> Self:
        """Return a copy that holds only what the action means."""
        calls = [call.model_copy(update={"provider_fields": {}}) for call in self.tool_calls]
        return self.model_copy(update={"provider_fields": {}, "tool_calls": calls})

    def __str__(self) -> str:
        return "; ".join(map(str, self.tool_calls)) or self.text


def visible_text(content: Any) -> str:
    """Return the words in an assistant message's content, which is a string or a list of blocks."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    return "".join(b if isinstance(b, str) else b.get("text") or "" for b in content if _is_text(b))


def _is_text(block: Any) -> bool:
    return isinstance(block, str) or (
        isinstance(block, dict) and block.get("type", "text") == "text"
    )


def _unknown_fields(fields: Mapping[str, Any], *known: str) -> dict[str, Any]:
    return {k: v for k, v in fields.items() if k not in known and v is not None and v != []}


def _read_call(written: Mapping[str, Any]) -> ToolCall:
    """Parse an OpenAI-format call. A custom tool's free text becomes the argument `input`."""
    fields = _unknown_fields(written, "id", "index", "type", "function", "custom")
    arguments: object
    if custom := written.get("custom"):
        name, arguments = custom.get("name"), {"input": custom.get("input")}
        fields["type"] = "custom"
    else:
        function = written.get("function") or {}
        name, arguments = function.get("name"), function.get("arguments") or ""
    call = ToolCall.from_json(name or "unknown", arguments, written.get("id"))
    call.provider_fields = fields
    return call


def _written_call(call: ToolCall) -> dict[str, Any]:
    written = {"id": call.id or new_call_id(), "type": "function", **call.provider_fields}
    if written["type"] == "custom":
        return written | {"custom": {"name": call.name, "input": call.arguments.get("input")}}
    return written | {"function": {"name": call.name, "arguments": call.arguments_json}}


def new_call_id() -> str:
    """Return a random id of nine letters and digits, the only form that Mistral accepts."""
    return "".join(random.SystemRandom().choices(string.ascii_letters + string.digits, k=9))


def _is_storable(value: Any, depth: int = 0) -> bool:
    """Whether parsed JSON survives being written out: finite, valid Unicode and not too deep."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return depth < MAX_NESTING and all(_is_storable(item, depth + 1) for item in value)
    if isinstance(value, str):
        return not _SURROGATE.search(value)
    return not isinstance(value, float) or math.isfinite(value)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Reject repeated keys: JSON parsers differ on which one wins, so the call that runs could
    # differ from the call that was approved.
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("repeated key")
    return members


_SURROGATE = re.compile("[\ud800-\udfff]")
STRICT_JSON = json.JSONDecoder(object_pairs_hook=_without_repeats)


def values_in(arguments: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each single value inside a call's arguments, with the nearest name above it."""
    pending = [(name, arguments)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, list):
            pending += ((name, item) for item in value)
        else:
            yield name, value
