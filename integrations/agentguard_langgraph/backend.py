"""Any LangChain chat model behind the guard's model protocol."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.messages.utils import message_chunk_to_message
from langchain_core.runnables import RunnableBinding, RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.constants import TAG_NOSTREAM
from pydantic import BaseModel

from agentguard import ModelError, ToolCall
from agentguard.integration import Call, Flow
from agentguard.messages.action import new_call_id
from agentguard.models import Capabilities, Draw, Piece, Request, Sample
from agentguard.models.remote import (
    RejectedParams,
    Reply,
    Warming,
    check_request,
    draw_concurrently,
    provider_tools_of,
    sample_from,
)
from agentguard.models.remote.connection import Receipt
from agentguard.models.remote.relay import Relay
from agentguard.models.remote.role_order import with_fillers
from agentguard.models.remote.temperature import is_too_cold
from agentguard.wire.codec import TOP_LOGPROBS, TokenCounts, count_at
from agentguard_langgraph.convert import NATIVE, dump_message, from_chat, to_action, to_chunk
from agentguard_langgraph.model_settings import (
    can_set,
    innermost,
    is_openai,
    nested_places,
    places_in,
    quirks_of,
    values_of,
    with_settings,
)

_REFUSED = {
    "content_filter",
    "content_filtered",
    "guardrail_intervened",
    "refusal",
    "safety",
    "prohibited_content",
}
_CUT_OFF = {"length", "max_tokens", "incomplete", "model_context_window_exceeded", *_REFUSED}
_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_THOUGHTS = ("reasoning", "reasoning_content", "thinking", "redacted_thinking")
_ALWAYS_SAY_WHY_THEY_ENDED = ("openai", "anthropic")
_NO_CALLS: dict[str, Any] = {"tool_calls": [], "invalid_tool_calls": [], "tool_call_chunks": []}


@dataclass
class Native:
    """A sample as the LangChain model returned it."""

    message: AIMessage
    unsent: list[Any] | None = None
    """If it was streamed, the chunks that have not reached the caller."""


@dataclass
class _Turn:
    """One step's input, as the agent gave it."""

    messages: Sequence[BaseMessage]
    tools: Sequence[Any]
    options: Mapping[str, Any]


class LangChainModel:
    """A LangChain chat model as a back end. `Guard` makes one when it is given such a model."""

    def __init__(self, model: Any) -> None:
        self.chat_model = innermost(model)
        self._model = model
        names = (getattr(self.chat_model, key, None) for key in ("model_name", "model", "model_id"))
        self.name: str = next((n for n in names if isinstance(n, str)), self.chat_model._llm_type)
        self._provider = quirks_of(self.chat_model)
        self._rejected = RejectedParams(self._provider.rejects)
        self._body = _body_of(model, _Turn((), (), {}))
        self.capabilities = Capabilities(provider_tools=provider_tools_of(self._body))
        self.turn: _Turn | None = None

    def given(
        self, messages: Sequence[BaseMessage], tools: Sequence[Any], options: Mapping[str, Any]
    ) -> LangChainModel:
        """Return this model for one step, in which it is sent the agent's own objects."""
        model = copy.copy(self)
        model.turn = _Turn(messages, tools, options)
        model._body = _body_of(self._model, model.turn)
        model.capabilities = Capabilities(provider_tools=provider_tools_of(model._body))
        return model

    def with_note(self, note: str) -> LangChainModel:
        """Return this model with one more user message at the end of the agent's messages."""
        if self.turn is None:
            return self
        messages = [*self.turn.messages, HumanMessage(note)]
        return self.given(messages, self.turn.tools, self.turn.options)

    def without_request(self) -> LangChainModel:
        """Return the same model, free of the agent's messages and tools."""
        return LangChainModel(self.chat_model)

    def sample(self, request: Request) -> Flow[Draw]:
        """Draw each sample with a request of its own, which LangChain traces as a run."""
        prompt = request.prompt
        if self.turn is None:
            messages = list(map(from_chat, prompt.messages))
            options = {"tool_choice": prompt.tool_choice} if prompt.tool_choice else {}
            model = self.given(messages, prompt.tools.definitions, options)
            draw = yield from model.sample(request)
            for sample in draw.samples:
                _keep_reasoning(sample)
            return draw
        if request.logprobs:
            check_request(self._body)
        if self.capabilities.provider_tools == "write":
            if request.first or request.background:
                return Draw([])
            as_it_is = Warming(replace(request, unguarded=True), self._own, ("temperature",))
            return Draw((yield from self._send(request, as_it_is, {})).samples)
        ask = partial(self._ask, request, self._bound)
        return Draw((yield from draw_concurrently(request, [1] * request.n, ask)))

    @cached_property
    def _bound(self) -> Any:
        assert self.turn
        tools, options = self.turn.tools, dict(self.turn.options)
        if not tools and "response_format" not in options:
            return self._model.bind(**options)
        if "response_format" in options and _wants_strict_tools(self.chat_model):
            options.setdefault("strict", True)
        return self._model.bind_tools(list(tools), **options)

    def _own(self, name: str) -> Any:
        """Return the user's value of a setting. If there are several, a cold one counts."""
        values = values_of(self._bound, name)
        return next((v for v in values if is_too_cold(name, v)), values[0] if values else None)

    def _ask(self, request: Request, bound: Any, index: int) -> Flow[Reply]:
        own = self._own
        optional: dict[str, Any] = {"max_tokens": request.limit(own("max_tokens"))}
        if request.logprobs:
            optional |= {"logprobs": True, "top_logprobs": own("top_logprobs") or TOP_LOGPROBS}
        unknown = [name for name in self._provider.unknown_defaults if can_set(bound, name)]
        warming = Warming(request, own, unknown)
        optional |= warming.changes()
        if not request.unguarded:
            optional["seed"] = request.seed_of(index)
        optional = {k: v for k, v in optional.items() if can_set(bound, k) and v != own(k)}
        return (yield from self._rejected.trying(optional, partial(self._send, request, warming)))

    def _send(self, request: Request, warming: Warming, extras: dict[str, Any]) -> Flow[Reply]:
        assert self.turn
        settings = dict(extras)
        if not request.unguarded:
            settings["cache"] = False  # A cache would answer k times with one sample.
        if not request.stream:
            settings["disable_streaming"] = True
        if (getattr(self.chat_model, "n", None) or 1) > 1:
            settings["n"] = None  # LangChain would run the choices together when it streams.
        model, messages = (
            with_settings(self._bound, settings),
            with_fillers(self.name, self.turn.messages, _role_and_content),
        )
        config, options = _quiet_config(), dict[str, Any]()
        # A binding would merge the stream's callbacks back in.
        while isinstance(model, RunnableBinding):
            tags = [*model.config.get("tags", ()), *config["tags"]]
            config, options = {**model.config, **config, "tags": tags}, {**model.kwargs, **options}
            model = model.bound
        request.meter.add(requests=1)
        relay, receipt = Relay[Any](), Receipt()
        if request.stream:
            model = _watched(model, receipt)
            chunks = yield from relay.read(
                lambda: model.stream(messages, config, **options),
                lambda: model.astream(messages, config, **options),
                partial(_piece, "logprobs" in extras),
                request.meter,
            )
            message = self._assembled(chunks, relay.timed_out or receipt.stream_ended)
        else:
            message = yield Call(
                lambda: model.invoke(messages, config, **options),
                lambda: model.ainvoke(messages, config, **options),
            )
        assert isinstance(message, AIMessage)
        request.meter.add_reply(*_usage_of(message))
        if _repair_call_ids(message):
            words = [c.model_copy(update=_NO_CALLS) for c in relay.unsent]
            calls = {name: getattr(message, name) for name in ("tool_calls", "invalid_tool_calls")}
            relay.unsent = [*words, to_chunk(AIMessage("", **calls))]
        sample = read_message(message)
        if "logprobs" in extras:
            message = _without_logprobs(message)
        sample.native = Native(message, relay.unsent if relay.text else None)
        sample.streamed, sample.cold = relay.text, warming.stayed_cold(extras)
        sample.finished &= not (
            request.stream and (relay.timed_out or _was_completed_by_guess(chunks))
        )
        return Reply(message.response_metadata.get("id"), [sample])

    def _assembled(self, chunks: list[Any], has_ended: bool) -> BaseMessage:
        if not chunks:
            raise ModelError(f"{self.name} streamed nothing: check the server's log.")
        message = message_chunk_to_message(_joined(chunks))
        metadata = message.response_metadata
        has_ended |= any(metadata.get(key) for key in _FINISH_KEYS)
        if not has_ended and metadata.get("model_provider") in _ALWAYS_SAY_WHY_THEY_ENDED:
            raise ModelError(f"The stream from {self.name} broke off before its end: retry.")
        return message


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


def _watched(model: Any, receipt: Receipt) -> Any:
    if not is_openai(model):
        return model
    clients = {name: getattr(model, name) for name in ("client", "async_client")}
    return model.model_copy(update={k: _WatchedClient(v, receipt) for k, v in clients.items() if v})


def _role_and_content(message: BaseMessage) -> dict[str, Any]:
    return {"role": "user" if message.type == "human" else message.type, "content": message.content}


def _usage_of(message: AIMessage) -> tuple[TokenCounts, dict[str, Any]]:
    usage, metadata = message.usage_metadata, message.response_metadata
    counts = TokenCounts(
        count_at(usage, "input_tokens"),
        count_at(usage, "output_tokens"),
        count_at(usage, "input_token_details", "cache_read"),
        count_at(usage, "output_token_details", "reasoning"),
    )
    billed = metadata.get("token_usage")
    cost = billed.get("cost") if isinstance(billed, dict) else metadata.get("cost")
    return counts, {"cost": cost} if cost else {}


def _keep_reasoning(sample: Sample) -> None:
    """Put what a chat message has no place for into the action, for `from_chat` to restore."""
    message = sample.native.message
    has_blocks = any(b.get("type") != "text" for b in message.content if isinstance(b, dict))
    if sample.action and (has_blocks or any(message.additional_kwargs.values())):
        sample.action.provider_fields = {NATIVE: dump_message(message)}


def _joined(chunks: list[Any]) -> Any:
    return add_ai_message_chunks(*chunks) if len(chunks) > 1 else chunks[0]


def _was_completed_by_guess(chunks: list[Any]) -> bool:
    """Return whether a call's streamed arguments were cut short.

    LangChain closes their brackets itself, so an amount of 100 could otherwise read as 10.
    """
    parts = getattr(_joined(chunks), "tool_call_chunks", ())
    return any(ToolCall.from_json("", part["args"] or "").unparsed for part in parts)


def _repair_call_ids(message: AIMessage) -> bool:
    """Give the calls new ids if the server omitted or repeated any. Return whether it had."""
    calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    if len({call["id"] for call in calls if call["id"]}) == len(calls):
        return False
    for call in calls:
        call["id"] = new_call_id()
    message.additional_kwargs.pop("tool_calls", None)
    return True


def read_message(message: AIMessage) -> Sample:
    """Return a model's answer as a sample."""
    metadata, action = message.response_metadata, to_action(message)
    logprobs = metadata.get("logprobs")
    blocks = [block for block in message.content if isinstance(block, dict)]
    endings = {
        str(metadata.get(key)).lower() for key in (*_FINISH_KEYS, "normalized_finish_reason")
    }
    refusals = (place.get("refusal") for place in (message.additional_kwargs, *blocks))
    refusal = next(filter(None, refusals), "")
    action.text = action.text or refusal
    sample = sample_from(
        action,
        logprobs.get("content") if isinstance(logprobs, dict) else logprobs,
        finished=bool(refusal) or not endings & _CUT_OFF,
        thought=bool(
            _usage_of(message)[0].reasoning
            or message.additional_kwargs.get("reasoning_content")
            or any(block.get("type") in _THOUGHTS for block in blocks)
        ),
        native=Native(message),
    )
    sample.billed = _usage_of(message)
    sample.refused = bool(refusal or endings & _REFUSED) and not action.tool_calls
    return sample


def _piece(strip_logprobs: bool, chunk: AIMessage) -> tuple[Piece, bool]:
    has_call = bool(getattr(chunk, "tool_call_chunks", None) or chunk.tool_calls)
    chunk = _without_logprobs(chunk) if strip_logprobs else chunk
    return Piece(str(chunk.text), chunk.model_copy(update={"usage_metadata": None})), has_call


def _without_logprobs(message: AIMessage) -> AIMessage:
    metadata = {k: v for k, v in message.response_metadata.items() if k != "logprobs"}
    return message.model_copy(update={"response_metadata": metadata})


def _quiet_config() -> RunnableConfig:
    """Return a config under which a sample is traced as a run, but reaches no stream."""
    callbacks = ensure_config().get("callbacks")
    if not isinstance(callbacks, BaseCallbackManager):
        return {"tags": [TAG_NOSTREAM]}
    callbacks = callbacks.copy()
    for handler in [h for h in callbacks.handlers if hasattr(h, "tap_output_iter")]:
        callbacks.remove_handler(handler)
    return {"callbacks": callbacks, "tags": [TAG_NOSTREAM]}


def _body_of(model: Any, turn: _Turn) -> dict[str, Any]:
    """Gather the parts of a request that say what the provider will run or store."""
    places = [*nested_places(turn.options), *places_in(model)]
    keys = ("conversation", "mcp_servers", "toolConfig", "web_search_options", "prompt")
    body = {key: place[key] for place in places for key in keys if place.get(key)}
    bound = [tool for p in places if isinstance(p.get("tools"), list) for tool in p["tools"]]
    blocks = [
        block["value"] if block.get("type") == "non_standard" else block
        for message in turn.messages
        if isinstance(message.content, list)
        for block in message.content
        if isinstance(block, dict)
    ]
    return body | {"tools": list(map(_as_plain_data, [*turn.tools, *bound])), "input": blocks}


def _as_plain_data(tool: Any) -> Any:
    """Bedrock's and Gemini's built-in tools can be objects of their SDKs."""
    if isinstance(tool, type | BaseTool):
        return None
    if hasattr(tool, "to_bedrock_format"):
        return tool.to_bedrock_format()
    return tool.model_dump(exclude_none=True) if isinstance(tool, BaseModel) else tool


def _wants_strict_tools(model: BaseChatModel) -> bool:
    """Return whether `create_agent` would make tools strict, if it saw the model itself."""
    return is_openai(model) and not getattr(model, "use_responses_api", False)
