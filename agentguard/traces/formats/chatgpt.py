"""ChatGPT's data export, in which a conversation is a tree of edited and regenerated messages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from agentguard.messages import Json
from agentguard.traces.dialects import as_text, first_at, value_at
from agentguard.traces.formats.chats import ChatLayout
from agentguard.traces.formats.records import Item, RecordReader

_LAYOUT = ChatLayout("mapping", "conversation_id id", "create_time", "update_time")
_NOT_SAID = ("thoughts", "reasoning_recap", "user_editable_context", "model_editable_context")


def read_conversation(record: Json, reader: RecordReader) -> Iterable[Item] | None:
    """Read the branch that the user last saw, which ends at `current_node`."""
    if not isinstance(nodes := record["mapping"], dict):
        return None
    branch: dict[str, Json] = {}
    id: Any = record.get("current_node") or next(reversed(nodes), None)
    while id in nodes and id not in branch:
        branch[id] = nodes[id].get("message")
        id = nodes[id].get("parent")
    messages = list(_messages(filter(None, reversed(branch.values()))))
    return [_LAYOUT.read(record, messages, reader)] if messages else []


def _messages(entries: Iterable[Json]) -> Iterator[Json]:
    is_called = False
    for entry in entries:
        if value_at(entry, "content.content_type") in _NOT_SAID:
            continue
        role, recipient = entry["author"]["role"], entry.get("recipient") or "all"
        content = first_at(entry, "content.parts content.text content.result")
        if isinstance(content, list):  # A part that is not text is an image or a recording.
            content = [p if type(p) is str else p.get("text") or {"type": "file"} for p in content]
            content = [part for part in content if part]
        if role == "assistant" and recipient != "all":
            text = as_text(content[0] if isinstance(content, list) and content else content)
            arguments = text if text.startswith("{") else {"input": text}
            yield {"role": role, "tool_calls": [{"name": recipient, "arguments": arguments}]}
            is_called = True
        elif role == "tool" and is_called:
            texts = content if isinstance(content, list) else [content]
            yield {"role": role, "content": "\n".join(map(as_text, texts))}
            is_called = False
        elif content and role != "tool":  # ChatGPT also logs tools that the model never called.
            yield {"role": role, "parts": content if isinstance(content, list) else [content]}
