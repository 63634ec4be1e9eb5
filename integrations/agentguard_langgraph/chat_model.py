"""A guard as a LangChain chat model."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, closing
from typing import Any

from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_to_dict
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.runnables.config import set_config_context
from pydantic import Field, InstanceOf

from agentguard import Budget, Decision, Guard, InputError
from agentguard._internal.flow import Emit, Flow, arun, astream, run, stream
from agentguard.guard import Outcome
from agentguard.models import Model, Piece, Prompt
from agentguard_langgraph.backend import LangChainModel, Native
from agentguard_langgraph.convert import definition_of, to_chunk, to_message, to_prompt
from agentguard_langgraph.history import (
    KEY,
    as_it_happened,
    insist_on_refusals,
    refusals,
    with_notes,
)
from agentguard_langgraph.pending import Pending

_SUMMARY = {"id", "confidence", "basis", "escalate", "reason", "usage"}
_SETTINGS = {field.name for field in dataclasses.fields(Guard)}
# LangChain requires every chat model to accept these. Here they are the inner model's business.
_INNER_MODELS = {"api_key", "max_retries", "streaming"}
_CALL_SETTINGS = ("temperature", "max_tokens", "seed")


class GuardedChatModel(BaseChatModel):
    """Answers with the guard's chosen action.

    An escalated tool call is withheld, so that no tool node can run it by accident. Add
    `review_node` or `GuardMiddleware` to put it to a person.
    """

    guard: InstanceOf[Guard] = Field(exclude=True)
    stop: list[str] | str | None = None
    timeout: float | None = None
    """Seconds for a step, if the guard has no budget of its own."""
    backend: Any = Field(default=None, exclude=True, repr=False)
    """Set by the middleware: the agent's own model."""
    on_step: Callable[[Pending | None, Any], None] | None = Field(
        default=None, exclude=True, repr=False
    )
    """Set by the middleware, which then keeps what is pending and does the holding."""
    history: Any = Field(default=None, exclude=True, repr=False)
    """Set by the middleware: the thread's messages, before other middleware trims or adds any."""
    answer_tools: frozenset[str] | None = Field(default=None, exclude=True, repr=False)
    """Under structured output, the tools that only carry the answer."""

    def __init__(self, guard: Any = None, /, **fields: Any) -> None:
        """Takes a guard or its model, and any of the settings of `Guard`."""
        guard = fields.pop("guard", guard)
        settings = {name: fields.pop(name) for name in _SETTINGS & fields.keys()}
        # Pydantic would ignore it, and the step would then go unguarded in that respect.
        for name in fields.keys() - type(self).model_fields.keys() - _INNER_MODELS:
            raise InputError(f"GuardedChatModel has no setting {name!r}: check its spelling.")
        if "api_key" in fields and isinstance(settings.get("model", guard), str):
            raise InputError("Give the key to the model, as in OpenAIModel(NAME, api_key=...).")
        if not isinstance(guard, Guard):
            guard = Guard(**{"model": guard} | settings)
        elif settings:
            guard = guard.replace(**settings)
        if fields.get("timeout") and not guard.budget:
            guard = guard.replace(budget=Budget(seconds=fields["timeout"]))
        # A cached answer would repeat a decision without the guard having seen the step.
        fields.setdefault("cache", False)
        super().__init__(**fields | {"guard": guard})
        backend = self._backend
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
        # LangChain reads this to choose a provider's structured output, which only those have.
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

    # In a node such as `prompt | model`, only this argument carries the thread's id.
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
        message, outcome = yield from self._answer(messages, stop, options, streaming=True)
        sample, last = outcome.samples[0], to_chunk(message)
        notes = message.response_metadata[KEY]
        if isinstance(sample.native, Native) and sample.native.unsent is not None:
            if not notes.get("withheld"):
                for chunk in sample.native.unsent:
                    yield Emit(Piece("", chunk))
            last = AIMessageChunk(content="", response_metadata={KEY: notes})
        elif sample.streamed:
            last.content = message.text.removeprefix(sample.streamed)
        last.chunk_position = "last"
        yield Emit(Piece("", last))

    def _answer(
        self, messages: list[BaseMessage], stop: Any, options: dict[str, Any], streaming: bool
    ) -> Flow[tuple[AIMessage, Outcome]]:
        tools = options.pop("tools", [])
        options.pop("stream", None)
        told = as_it_happened(messages)
        stop = stop or options.get("stop") or self.stop
        prompt = to_prompt(told, tools, options.get("tool_choice"), stop)
        guard, backend = self.guard, self._backend
        changes = {}
        if isinstance(backend, LangChainModel):
            originals = tools.originals if isinstance(tools, _Tools) else tools
            backend = backend.given(told, originals, options | ({"stop": stop} if stop else {}))
        else:
            changes = {name: options[name] for name in _CALL_SETTINGS if name in options}
        if self.answer_tools is not None:
            changes["read_only"] = {*guard.read_only, *self.answer_tools}
            guard = guard.letting_replies_through()
        guard = guard.replace(**changes) if changes else guard
        repeats: list[int] = []

        def amend(decision: Decision) -> None:
            calls = decision.action.tool_calls
            if calls and all(call.name in (self.answer_tools or ()) for call in calls):
                decision.escalate = False  # LangChain deals with an answer that does not parse.
            refused = refusals(self.history or messages)
            repeats.extend(insist_on_refusals(decision, refused, prompt.tools, guard.prose))

        outcome = yield from guard.step(prompt, backend, streaming, amend)
        return self._message(guard, backend, outcome, prompt, repeats), outcome

    def _message(
        self,
        guard: Guard,
        backend: Model,
        outcome: Outcome,
        prompt: Prompt,
        repeats: list[int],
    ) -> AIMessage:
        decision, calls = outcome.decision, outcome.decision.action.tool_calls
        notes = decision.model_dump(mode="json", include=_SUMMARY)
        candidates = [
            sample.native.message
            # After an extracted action the provider's own text may go on, unguarded.
            if isinstance(sample.native, Native) and not c.action.source
            else to_message(c.action)
            for c, sample in zip(decision.candidates, outcome.samples, strict=True)
            if decision.escalate or c is decision.candidates[0]
        ]
        message, pending = _with_usage(candidates[0], backend, outcome), None
        if decision.escalate:
            if self.on_step:
                withheld = not calls and self.answer_tools is None
            else:
                withheld = guard.holds(decision)
            pending = Pending(
                decision=decision,
                messages=[message_to_dict(m) for m in candidates],
                tools=[dict(tool) for tool in prompt.tools.definitions],
                repeats=repeats,
                withheld=withheld,
                store=store.database.name if (store := guard.recorder.store) else None,
            )
            if withheld:
                notes["withheld"] = True
                notice = "" if self.on_step else f"[Withheld for review. {decision.reason}]"
                message = AIMessage(notice, usage_metadata=message.usage_metadata)
        if self.on_step:
            self.on_step(pending, candidates[0].usage_metadata)
        elif pending and pending.withheld:
            notes["pending"] = pending.model_dump(mode="json")
        return with_notes(message, notes)


class _Tools(list[Any]):
    """Definitions for tracers to read, with the objects that the provider's model must get."""

    def __init__(self, tools: Sequence[Any]) -> None:
        super().__init__(map(definition_of, tools))
        self.originals = list(tools)


def _with_usage(message: AIMessage, backend: Model, outcome: Outcome) -> AIMessage:
    if isinstance(backend, LangChainModel):
        # Its samples have reported theirs to the callbacks, which would count this one twice.
        return message.model_copy(update={"usage_metadata": None})
    usage = outcome.decision.usage
    message.response_metadata["model_name"] = backend.name
    message.usage_metadata = {
        "input_tokens": usage.prompt_tokens,
        "output_tokens": usage.completion_tokens,
        "total_tokens": usage.tokens,
    }
    return message


def _generation(piece: Piece) -> ChatGenerationChunk:
    chunk = piece.native
    if not isinstance(chunk, AIMessageChunk):
        chunk = (
            to_chunk(chunk) if isinstance(chunk, AIMessage) else AIMessageChunk(content=piece.text)
        )
    return ChatGenerationChunk(message=chunk)
