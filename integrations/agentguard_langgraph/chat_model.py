"""A guard as a LangChain chat model."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, closing
from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.runnables.config import set_config_context
from pydantic import Field, InstanceOf

from agentguard import Budget, Decision, Guard, InputError
from agentguard.integration import (
    Emit,
    Flow,
    SettingsWithModel,
    StepResult,
    arun,
    astream,
    run,
    stream,
)
from agentguard.models import Model, Piece
from agentguard.models.remote.hosted import HostedModel
from agentguard_langgraph.answers import after_other_words, answer_of, is_repaired, situation_of
from agentguard_langgraph.backend import LangChainModel
from agentguard_langgraph.convert import definition_of, to_chunk, to_prompt
from agentguard_langgraph.history import (
    KEY,
    as_it_happened,
    calls_noted,
    notes_of,
    with_retry_notes,
)
from agentguard_langgraph.pending import Pending
from agentguard_langgraph.routes import is_subagent
from agentguard_langgraph.samples import Native

_SETTINGS = SettingsWithModel.__annotations__.keys()
# LangChain requires every chat model to accept these. They are ignored here, so set them on the
# inner model.
_INNER_MODELS = {"api_key", "streaming"}
_CALL_SETTINGS = ("temperature", "max_tokens", "seed")


def _with_retries(model: Model, max_retries: int) -> Model:
    if not isinstance(model, HostedModel):
        raise InputError(f"{model.name} has a client of its own: set max_retries on that model.")
    return model.with_retries(max_retries)


class GuardedChatModel(BaseChatModel):
    """A LangChain chat model that answers with the guard's chosen action.

    An escalated tool call is withheld, so that no tool node can run it by accident. Add
    `review_node` or `GuardMiddleware` to put it to a person.
    """

    guard: InstanceOf[Guard] = Field(exclude=True)
    stop: list[str] | str | None = None
    timeout: float | None = None
    """Seconds for a step, if the guard has no budget of its own."""
    max_retries: int | None = Field(default=None, ge=0)
    """How often a failed request to a hosted model is sent again. By default, the SDK decides."""
    backend: Any = Field(default=None, exclude=True, repr=False)
    """Set by the middleware: the agent's own model."""
    on_step: Callable[[Pending | None, Any], None] | None = Field(
        default=None, exclude=True, repr=False
    )
    """Set by the middleware, to get each step's pending review (or None) and its token usage."""
    history: Any = Field(default=None, exclude=True, repr=False)
    """Set by the middleware: the thread's messages, before other middleware trims or adds any."""
    answer_tools: frozenset[str] | None = Field(default=None, exclude=True, repr=False)
    """Under structured output, the tools that only carry the answer."""

    def __init__(self, guard: Any = None, /, **fields: Any) -> None:
        """Takes a guard or its model, and any of the settings of `Guard`."""
        guard = fields.pop("guard", guard)
        settings = {name: fields.pop(name) for name in _SETTINGS & fields.keys()}
        # Reject unknown keywords. Pydantic would ignore a misspelt setting, and the guard would run
        # without it.
        for name in fields.keys() - type(self).model_fields.keys() - _INNER_MODELS:
            raise InputError(f"GuardedChatModel has no setting {name!r}: check its spelling.")
        if "api_key" in fields and isinstance(settings.get("model", guard), str):
            raise InputError("Give the key to the model, as in OpenAIModel(NAME, api_key=...).")
        if not isinstance(guard, Guard):
            guard = Guard(settings.pop("model", guard), **settings)
        elif settings:
            guard = guard.replace(**settings)
        if fields.get("timeout") and not guard.config.sampling.budget:
            guard = guard.replace(budget=Budget(seconds=fields["timeout"]))
        # A cached answer would repeat a decision without the guard having seen the step.
        fields.setdefault("cache", False)
        super().__init__(**fields | {"guard": guard})
        backend = self._backend
        if self.max_retries is not None and backend.capabilities.remote:
            self.guard = guard.replace(model=_with_retries(backend, self.max_retries))
        if isinstance(backend, LangChainModel):
            self.profile = backend.chat_model.profile

    @property
    def _backend(self) -> Model:
        backend: Model | None = self.backend or self.guard.backend
        if backend is None:
            raise InputError('This guard has no model: pass one, as in Guard("hf:NAME").')
        return backend

    @property
    def model_name(self) -> str:
        # LangChain picks native structured output by the model's name. Only a LangChain back end
        # supports that, so other back ends report a neutral name.
        backend = self._backend
        return backend.name if isinstance(backend, LangChainModel) else "agentguard"

    @property
    def _llm_type(self) -> str:
        return "agentguard"

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        backend = self._backend
        if isinstance(backend, LangChainModel):
            return backend.chat_model._get_ls_params(stop, **kwargs)
        params = super()._get_ls_params(stop, **kwargs)
        params["ls_provider"] = "agentguard"
        params["ls_model_name"] = kwargs.get("model", backend.name)
        return params

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        if tool_choice is not None:
            kwargs["tool_choice"] = tool_choice
        return self.bind(tools=_Tools(tools), **kwargs)

    def with_structured_output(
        self, schema: Any, **options: Any
    ) -> Runnable[LanguageModelInput, Any]:
        name = definition_of(schema)["function"]["name"]
        answering = self.model_copy(update={"answer_tools": frozenset([name])})
        return BaseChatModel.with_structured_output(answering, schema, **options)

    # Make `config` the current config: in a node such as `prompt | model`, nothing else carries the
    # thread's id.
    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        with set_config_context(ensure_config(config)) as context:
            return context.run(super().invoke, input, config, **kwargs)

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        with set_config_context(ensure_config(config)) as context:
            return await asyncio.create_task(
                super().ainvoke(input, config, **kwargs), context=context
            )

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return run(self._result(messages, stop, kwargs))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return await arun(self._result(messages, stop, kwargs))

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        with closing(stream(self._pieces(messages, stop, kwargs))) as pieces:
            yield from map(_generation, pieces)

    async def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        async with aclosing(astream(self._pieces(messages, stop, kwargs))) as pieces:
            async for piece in pieces:
                yield _generation(piece)

    def _result(
        self, messages: list[BaseMessage], stop: Any, options: dict[str, Any]
    ) -> Flow[ChatResult]:
        message, _ = yield from self._answer(messages, stop, options, streaming=False)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _pieces(
        self, messages: list[BaseMessage], stop: Any, options: dict[str, Any]
    ) -> Flow[None]:
        message, result = yield from self._answer(messages, stop, options, streaming=True)
        streamed, last, notes = result.streamed, to_chunk(message), notes_of(message)
        if streamed and (
            streamed is not result.samples[0] or is_repaired(streamed, result.decision.action)
        ):
            # The words that streamed stay, and the corrected action follows them.
            for chunk in after_other_words(streamed, last):
                yield Emit(Piece("", chunk))
        elif (
            streamed and isinstance(streamed.native, Native) and streamed.native.unsent is not None
        ):
            if not notes.get("withheld"):
                for chunk in streamed.native.unsent:
                    yield Emit(Piece("", chunk))
            last = AIMessageChunk(content="", response_metadata={KEY: notes})
        elif streamed:
            last.content = message.text.removeprefix(streamed.streamed)
        last.chunk_position = "last"
        yield Emit(Piece("", last))

    def _answer(
        self, messages: list[BaseMessage], stop: Any, options: dict[str, Any], streaming: bool
    ) -> Flow[tuple[AIMessage, StepResult]]:
        tools = options.pop("tools", [])
        options.pop("stream", None)
        told = as_it_happened(messages)
        stop = stop or options.get("stop") or self.stop
        originals = tools.originals if isinstance(tools, _Tools) else tools
        prompt = to_prompt(told, originals, options.get("tool_choice"), stop)
        guard, backend = self.guard, self._backend
        if isinstance(backend, LangChainModel):
            own = options | ({"stop": stop} if stop else {})
            backend = backend.given(with_retry_notes(told), originals, own)
        elif changes := {name: options[name] for name in _CALL_SETTINGS if name in options}:
            guard = guard.replace(**changes)
        situation = situation_of(messages, self.history, self.answer_tools)
        if self.on_step and not is_subagent():
            situation = replace(situation, names_are_checked=True)
        result = yield from guard.step(prompt, backend, situation, stream=streaming)
        earlier = calls_noted(self.history or messages, "blocked")
        message, pending, usage = answer_of(
            guard, backend, prompt, result, earlier, self._withholds
        )
        if self.on_step:
            self.on_step(pending, usage)
        elif pending and pending.withheld:
            message.content = f"[Withheld for review. {result.decision.public_reason}]"
            notes_of(message)["pending"] = pending.model_dump(mode="json")
        return message, result

    def _withholds(self, decision: Decision) -> bool:
        """Return whether to replace an escalated message with a placeholder until it is reviewed.

        The middleware pauses before any tool runs, so with it only a held text is replaced.
        """
        if self.on_step:
            return not decision.action.tool_calls and self.answer_tools is None
        return self.guard.holds(decision)


class _Tools(list[Any]):
    """A list of tool definitions for tracers. `originals` has the tool objects for the model."""

    def __init__(self, tools: Sequence[Any]) -> None:
        super().__init__(map(definition_of, tools))
        self.originals = list(tools)


def _generation(piece: Piece) -> ChatGenerationChunk:
    chunk = piece.native
    if not isinstance(chunk, AIMessageChunk):
        chunk = (
            to_chunk(chunk) if isinstance(chunk, AIMessage) else AIMessageChunk(content=piece.text)
        )
    return ChatGenerationChunk(message=chunk)
