"""Reading the parts of an OpenAI-format message."""

from collections.abc import Mapping
from typing import Any

from agentguard.errors import InputError

Json = dict[str, Any]
Message = Mapping[str, Any]


def text_of(message: Message, *, strict: bool = False) -> str:
    """Return a message's text. Other content, such as an image, is an error if `strict` is set."""
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    texts = []
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict) and isinstance(part.get("text"), str):
            texts.append(part["text"])
        elif isinstance(part, str):
            texts.append(part)
        elif strict:
            kind = part.get("type") if isinstance(part, dict) else type(part).__name__
            raise InputError(f"This model reads text only: remove the {kind!r} content.")
    return "\n".join(texts)
