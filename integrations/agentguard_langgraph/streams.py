"""Reading a LangChain model's stream."""

from __future__ import annotations

import inspect
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.messages.utils import message_chunk_to_message

from agentguard import ModelError, ToolCall
from agentguard.models import Piece, Request
from agentguard.models.remote.connection import Receipt
from agentguard_langgraph.model_settings import (
    is_openai,
)
from agentguard_langgraph.samples import FINISH_KEYS, without_logprobs

_ALWAYS_SAY_WHY_THEY_ENDED = ("openai", "anthropic")


def piece_of(request: Request, strip_logprobs: bool, chunk: AIMessage) -> tuple[Piece, bool]:
    """Return a chunk as a piece to emit, and whether it is part of a call."""
    for part in getattr(chunk, "tool_call_chunks", ()):
        request.report_call(part["name"] or "")
    has_call = bool(getattr(chunk, "tool_call_chunks", None) or chunk.tool_calls)
    chunk = without_logprobs(chunk) if strip_logprobs else chunk
    return Piece(str(chunk.text), chunk.model_copy(update={"usage_metadata": None})), has_call


def assembled(name: str, chunks: list[Any], has_ended: bool) -> BaseMessage:
    """Join a stream's chunks into one message, or raise an error if the stream broke off.

    `has_ended` is True if the stream timed out or sent [DONE], and so needs no finish reason.
    """
    if not chunks:
        raise ModelError(f"{name} streamed nothing: check the server's log.")
    message = message_chunk_to_message(_joined(chunks))
    metadata = message.response_metadata
    has_ended |= any(metadata.get(key) for key in FINISH_KEYS)
    if not has_ended and metadata.get("model_provider") in _ALWAYS_SAY_WHY_THEY_ENDED:
        raise ModelError(f"The stream from {name} broke off before its end: retry.")
    return message


def _joined(chunks: list[Any]) -> Any:
    return add_ai_message_chunks(*chunks) if len(chunks) > 1 else chunks[0]


def was_completed_by_guess(chunks: list[Any]) -> bool:
    """Return whether a call's streamed arguments were cut short.

    LangChain closes their brackets itself, so an amount of 100 could otherwise read as 10.
    """
    parts = getattr(_joined(chunks), "tool_call_chunks", ())
    return any(ToolCall.from_json("", part["args"] or "").unparsed for part in parts)


class _WatchedClient:
    """ChatOpenAI's client, which notes whether a stream ended with [DONE]. LangChain does not."""

    def __init__(self, client: Any, receipt: Receipt) -> None:
        self._client, self._receipt = client, receipt

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def create(self, **body: Any) -> Any:
        stream = self._client.create(**body)
        return self._awaited(stream) if inspect.isawaitable(stream) else self._receipt.watch(stream)

    async def _awaited(self, stream: Any) -> Any:
        return self._receipt.watch(await stream)


def watched(model: Any, receipt: Receipt) -> Any:
    """Return the model, made to fill in the receipt if it uses OpenAI's SDK."""
    if not is_openai(model):
        return model
    clients = {name: getattr(model, name) for name in ("client", "async_client")}
    return model.model_copy(update={k: _WatchedClient(v, receipt) for k, v in clients.items() if v})
