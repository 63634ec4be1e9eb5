"""Any LangChain chat model behind the guard's model protocol."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableBinding, RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.constants import TAG_NOSTREAM
from pydantic import BaseModel

from agentguard.integration import Call, Flow
from agentguard.models import Capabilities, Draw, Request
from agentguard.models.remote import (
    RejectedParams,
    Reply,
    Warming,
    check_request,
    draw_concurrently,
    provider_tools_of,
)
from agentguard.models.remote.connection import Receipt
from agentguard.models.remote.hidden_stream import with_hidden_stream
from agentguard.models.remote.relay import Relay
from agentguard.models.remote.role_order import with_fillers
from agentguard.models.remote.temperature import is_too_cold
from agentguard.wire.anthropic import cached_blocks
from agentguard.wire.codec import TOP_LOGPROBS
from agentguard_langgraph.convert import from_chat, to_chunk
from agentguard_langgraph.model_settings import (
    can_set,
    innermost,
    is_anthropic,
    is_openai,
    nested_places,
    places_in,
    quirks_of,
    values_of,
    with_clients,
    with_settings,
)
from agentguard_langgraph.samples import (
    Native,
    keep_reasoning,
    read_message,
    repair_call_ids,
    usage_of,
    without_logprobs,
)
from agentguard_langgraph.streams import assembled, piece_of, was_completed_by_guess, watched

_NO_CALLS: dict[str, Any] = {"tool_calls": [], "invalid_tool_calls": [], "tool_call_chunks": []}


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
        self.capabilities = _capabilities(self.chat_model, self._body)
        self.turn: _Turn | None = None

    def given(
        self, messages: Sequence[BaseMessage], tools: Sequence[Any], options: Mapping[str, Any]
    ) -> LangChainModel:
        """Return a copy for one step, which sends the agent's own messages, tools and options."""
        model = copy.copy(self)
        model.turn = _Turn(messages, tools, options)
        model._body = _body_of(self._model, model.turn)
        model.capabilities = _capabilities(self.chat_model, model._body)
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
            if request.repeats_system and is_anthropic(self.chat_model):
                messages[0] = SystemMessage([*cached_blocks(messages[0].content)])
            options = {"tool_choice": prompt.tool_choice} if prompt.tool_choice else {}
            model = self.given(messages, prompt.tools.definitions, options)
            draw = yield from model.sample(request)
            for sample in draw.samples:
                keep_reasoning(sample)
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
        """Return the user's value of a setting, or None.

        If the setting has several values, prefer one that would make the samples too alike to vote
        on, such as a temperature of 0.
        """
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
        # Unwrap the bindings, which would add back the callbacks that `_quiet_config` removed.
        while isinstance(model, RunnableBinding):
            tags = [*model.config.get("tags", ()), *config["tags"]]
            config, options = {**model.config, **config, "tags": tags}, {**model.kwargs, **options}
            model = model.bound
        request.meter.add(requests=1)
        relay, receipt = Relay[Any](), Receipt()
        if request.stream:
            model = watched(model, receipt)
            chunks = yield from relay.read(
                lambda: model.stream(messages, config, **options),
                lambda: model.astream(messages, config, **options),
                partial(piece_of, request, "logprobs" in extras),
                request.meter,
            )
            message = assembled(self.name, chunks, relay.timed_out or receipt.stream_ended)
        else:
            if request.watch:
                model = with_hidden_stream(with_clients(model, self.chat_model), request)
            message = yield Call(
                lambda: model.invoke(messages, config, **options),
                lambda: model.ainvoke(messages, config, **options),
            )
        assert isinstance(message, AIMessage)
        request.meter.add_reply(*usage_of(message))
        if repair_call_ids(message):
            words = [c.model_copy(update=_NO_CALLS) for c in relay.unsent]
            calls = {name: getattr(message, name) for name in ("tool_calls", "invalid_tool_calls")}
            relay.unsent = [*words, to_chunk(AIMessage("", **calls))]
        sample = read_message(message)
        if "logprobs" in extras:
            message = without_logprobs(message)
        sample.native = Native(message, relay.unsent if relay.text else None)
        sample.streamed, sample.cold = relay.text, warming.stayed_cold(extras)
        sample.finished &= not (
            request.stream and (relay.timed_out or was_completed_by_guess(chunks))
        )
        return Reply(message.response_metadata.get("id"), [sample])


def _capabilities(model: BaseChatModel, body: dict[str, Any]) -> Capabilities:
    # Other classes include fakes and models in this process, which may not answer two at once.
    is_hosted = is_openai(model) or is_anthropic(model)
    return Capabilities(provider_tools=provider_tools_of(body), early_votes=is_hosted)


def _role_and_content(message: BaseMessage) -> dict[str, Any]:
    return {"role": "user" if message.type == "human" else message.type, "content": message.content}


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
    """Return a provider's built-in tool as plain data, or None for a class or a LangChain tool.

    Bedrock's and Gemini's built-in tools can be objects of their SDKs.
    """
    if isinstance(tool, type | BaseTool):
        return None
    if hasattr(tool, "to_bedrock_format"):
        return tool.to_bedrock_format()
    return tool.model_dump(exclude_none=True) if isinstance(tool, BaseModel) else tool


def _wants_strict_tools(model: BaseChatModel) -> bool:
    """Return whether `create_agent` would make tools strict, if it saw the model itself."""
    return is_openai(model) and not getattr(model, "use_responses_api", False)
