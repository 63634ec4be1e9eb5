"""What the back end needs to know of one wire format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from agentguard.errors import ModelError
from agentguard.models.protocol import Prompt, Sample

Json = dict[str, Any]


class Api(Protocol):
    PATH: str
    LIMIT_KEYS: tuple[str, ...]
    USAGE_KEYS: tuple[str, str]

    def body_of(self, prompt: Prompt) -> Json: ...

    def wishes(self, body: Json, *, logprobs: bool, stream: bool, limit: int | None) -> Json:
        """What the guard would like to add to a request. A server may refuse any of it."""

    def samples_of(self, reply: Json) -> list[Sample]:
        """Each sample's `native` is the reply as if it had been the only one."""

    def describe(self, event: Json) -> tuple[str, bool]:
        """A stream event's text, and whether it must wait for the decision."""

    def assemble(self, events: Sequence[Json]) -> tuple[Json, bool]:
        """A stream as the reply that it amounts to, and whether the stream was whole."""

    def without_logprobs(self, reply_or_event: Json) -> Json: ...


def not_understood(reply: Any, field: str) -> ModelError:
    error = reply.get("error") if isinstance(reply, dict) else None
    if error:
        message = error.get("message", error) if isinstance(error, dict) else error
        return ModelError(f"The server answered with an error: {message}")
    return ModelError(
        f"The server's answer has no {field!r}, so it is not in OpenAI's format: "
        "check that base_url is its OpenAI-compatible address, which usually ends in /v1."
    )
