"""The action types."""

import json
import math
import random
import re
import string
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict

MAX_NESTING = 64


class Record(BaseModel):
    """A public value. Its validator is built on first use, which keeps imports quick."""

    model_config = ConfigDict(defer_build=True)


class ToolCall(Record):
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
        # Half of a surrogate pair could not be stored, and then nobody could review the call.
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


class Action(Record):
    text: str = ""
    """The reply, the words beside the tool calls, or the span that an extractor picked."""
    tool_calls: list[ToolCall] = []
    source: str | None = None
    """The whole reply, when an extractor picked `text` from it."""

    @property
    def content(self) -> str:
        """The text that belongs in the agent's history."""
        return self.text if self.source is None else self.source

    def to_message(self) -> dict[str, Any]:
        """The action as an OpenAI-format assistant message."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content}
        if self.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call.id or new_call_id(),
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments_json},
                }
                for call in self.tool_calls
            ]
        return message

    def __str__(self) -> str:
        return "; ".join(map(str, self.tool_calls)) or self.text


def new_call_id() -> str:
    """Nine letters and digits: the one form that Mistral's templates accept too."""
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
    # Readers disagree on which repeat wins, so what runs could differ from what was approved.
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("repeated key")
    return members


_SURROGATE = re.compile("[\ud800-\udfff]")
STRICT_JSON = json.JSONDecoder(object_pairs_hook=_without_repeats)
