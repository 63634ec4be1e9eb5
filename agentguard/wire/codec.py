"""What every codec offers, and the helpers that the codecs share.

A *body* is a request, a *reply* is a whole answer, and an *event* is one part of a streamed answer.
All three are parsed JSON in the codec's own format.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from agentguard.errors import ModelError
from agentguard.messages import Action, Json, Message, ToolCall

T = TypeVar("T")

TOP_LOGPROBS = 5

NATIVE_KEYS = {
    "responses": "responses_output",
    "anthropic": "anthropic_content",
    "langchain": "langchain_message",
}
"""The keys under which a chat message keeps the answer as another format wrote it.

That copy holds what a chat message has no place for, such as signed reasoning.
"""


class ChatRequest(NamedTuple):
    """What a request asks, as chat messages and tools. `tool_choice` is as in `Prompt`."""

    messages: Sequence[Message]
    tools: Sequence[Message] = ()
    tool_choice: str | None = None
    stop: Sequence[str] = ()


@dataclass(slots=True)
class Choice:
    """One answer in a reply."""

    action: Action
    """The answer. It keeps the provider's own fields, so `action.to_message()` can be sent back."""
    reply: Json
    """The provider's reply, reduced to this one answer."""
    finished: bool
    logprobs: Sequence[Json] = ()
    thought: bool = False
    """The model reasoned or searched before it answered."""
    refused: bool = False
    """The model refused to answer, or a content filter stopped it."""


class TokenCounts(NamedTuple):
    """The tokens billed for one reply.

    `cached` and `cache_writes` are parts of `prompt`, and `reasoning` is a part of `completion`.
    """

    prompt: int = 0
    completion: int = 0
    cached: int = 0
    reasoning: int = 0
    cache_writes: int = 0


class Codec(Protocol):
    """Reads and writes one wire format."""

    NAME: str
    PATH: str
    """How the format's URLs end."""
    LIMIT_KEYS: tuple[str, ...]
    """The keys of a body that limit the answer's tokens."""
    STREAM_END: bytes
    """What a server sends after a stream's last event."""

    def read_request(self, body: Json) -> ChatRequest:
        """Return what a body asks. Raise InputError if the guard cannot answer such a body."""

    def write_request(self, request: ChatRequest) -> Json:
        """Return a body, without the model's name."""

    def output_format(self, body: Json) -> str:
        """Return "text", or the provider-only feature that a body uses, such as "json_schema"."""

    def optional_params(
        self, body: Json, *, logprobs: bool, stream: bool, limit: int | None
    ) -> Json:
        """Return what the guard would like to add to a body. A server may reject any of it."""

    def read_reply(self, reply: Json) -> list[Choice]:
        """Return a reply's answers. Raise ModelError if the reply is an error or is malformed."""

    def read_usage(self, usage: Json) -> TokenCounts:
        """Return the counts in a reply's `usage`."""

    def write_usage(self, counts: TokenCounts) -> Json:
        """Return the `usage` of a reply."""

    def blank_reply(self, model: str) -> Json:
        """Return a reply with a new id and no answer, for a model that has another format."""

    def with_action(self, reply: Json, action: Action, finished: bool = True) -> Json:
        """Return the reply with this action as its answer.

        The reply's reasoning, signatures, item ids and unknown fields stay, so that the provider
        accepts the answer in the next request.
        """

    def without_logprobs(self, reply_or_event: Json) -> Json:
        """Return a copy without the log-probabilities that only the guard asked for."""

    def describe(self, event: Json) -> tuple[str, bool]:
        """Return an event's text, and whether the event must wait for the guard's decision."""

    def tools_named(self, event: Json) -> list[str]:
        """Return the names of the tools whose calls begin in this event."""

    def outline(self, reply: Json) -> Json | None:
        """Return what `as_unstreamed` needs to know of an unstreamed reply, or None."""

    def streaming_body(self, body: Json, outline: Json | None) -> Json | None:
        """Return the body as a request for a stream, or None if no stream could give its reply."""

    def as_unstreamed(self, reply: Json, outline: Json | None) -> tuple[Json, bool]:
        """Return an assembled reply as the server would have sent it without a stream.

        The flag is False if the reply lacks a field that the outline has.
        """

    def assemble(self, events: Sequence[Json]) -> tuple[Json, bool]:
        """Return the reply built from a stream's events, and whether the stream was complete."""

    def opening(self, reply: Json) -> list[Json]:
        """Return the events that come before a blank reply's first words."""

    def words(self, reply: Json, text: str) -> Json:
        """Return an event that adds text to a blank reply."""

    def rest_of_stream(self, reply: Json, sent: Sequence[Json], body: Json) -> Iterator[Json]:
        """Yield the events that complete a reply after `sent`, which is empty or ends in text."""


def not_understood(reply: Any, field: str, owner: str = "OpenAI") -> ModelError:
    """Return the error for a reply that lacks a field which its format requires."""
    error = reply.get("error") if isinstance(reply, dict) else None
    if error:
        message = error.get("message", error) if isinstance(error, dict) else error
        return ModelError(f"The server answered with an error: {message}")
    hint = ", which usually ends in /v1" if owner == "OpenAI" else ""
    return ModelError(
        f"The server's answer has no {field!r}, so it is not in {owner}'s format: "
        f"check that base_url is its {owner}-compatible address{hint}."
    )


def without(fields: Mapping[str, T], *keys: str) -> dict[str, T]:
    """Return a copy of the fields without these keys."""
    return {key: value for key, value in fields.items() if key not in keys}


def count_at(usage: Any, *path: str) -> int:
    """Return the count at a path into a usage object, or 0 if the server left it out."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) else 0


def summed(total: Json, part: Json) -> Json:
    """Return two usage objects added up, field by field. Text and flags keep their first value."""
    result = dict(total)
    for key, value in part.items():
        known = total.get(key)
        if isinstance(value, dict) and isinstance(known, dict):
            result[key] = summed(known, value)
        elif known is None:
            result[key] = value
        elif {type(known), type(value)} <= {int, float} or type(known) is type(value) is list:
            result[key] = known + value
    return result


def original_of(call: ToolCall, originals: Sequence[Json], id_key: str) -> Json:
    """Return the original with the call's id, or else the first with its name, or else {}."""
    same_id = (item for item in originals if call.id and item.get(id_key) == call.id)
    same_name = (i for i in originals if (i.get("function") or i).get("name") == call.name)
    return next(same_id, None) or next(same_name, {})


def with_text(parts: Sequence[Json], text: str, new_part: Json) -> list[Json]:
    """Return content parts whose text is `text`. `new_part` is an empty part of the text type.

    Parts of other types keep their places. So do the text parts, with their citations, if `text`
    only adds to them.
    """
    places = [i for i, part in enumerate(parts) if part.get("type") == new_part["type"]]
    old, result = "".join(parts[i]["text"] for i in places), list(parts)
    if text == old:
        return result
    if not places:
        return [*parts, {**new_part, "text": text}]
    if text.startswith(old):
        last = parts[places[-1]]
        result[places[-1]] = {**last, "text": last["text"] + text.removeprefix(old)}
        return result
    result[places[0]] = {**new_part, "text": text}
    return [part for i, part in enumerate(result) if i not in places[bool(text) :]]
