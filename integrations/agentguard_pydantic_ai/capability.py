"""The guard as a Pydantic AI capability, and the worker that resumes its paused runs."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Unpack

from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolApproved,
    ToolDenied,
    UserPromptNode,
)
from pydantic_ai import messages as ai
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, ToolFailed
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.usage import RequestUsage

from agentguard import Guard, InputError
from agentguard.integration import (
    CallVerdict,
    Flow,
    PausingRun,
    RunOptions,
    Settings,
    Situation,
    arun,
    as_context,
    check_can_pause,
    resumed,
)
from agentguard.messages import Json, Toolbox
from agentguard.models import Prompt
from agentguard.reviews import OnAnswer, Wakeup, Worker
from agentguard_pydantic_ai.convert import to_backend, to_prompt, to_sample

SOURCE = "pydantic-ai"
KEY = "agentguard"
"""Our entry in the metadata of a response, and of each approval request."""

_parent: ContextVar[str | None] = ContextVar("agentguard_parent", default=None)
"""Inside a guarded agent's tool, the id of that agent's conversation."""


class GuardCapability(AbstractCapability[Any]):
    """Guards an agent's model. A run whose action is held ends in `DeferredToolRequests`.

    Example:
        guard = GuardCapability(store="reviews.db", read_only=["lookup"])
        agent = Agent(model, output_type=[str, DeferredToolRequests], capabilities=[guard])

    Args:
        guard: A guard to use.
        **settings: Any of the settings of `Guard`. To enforce, the guard needs a store.
    """

    _run: PausingRun
    _ctx: RunContext[Any]
    _allowed: set[str]
    """The ids of the paused calls that a verdict has let run."""
    _mark: Json
    """What the guard noted on its latest answer. `run_stream` adds that to the history late."""

    def __init__(self, guard: Guard | None = None, **settings: Unpack[Settings]) -> None:
        self.guard = guard.replace(**settings) if guard else Guard(**settings)
        check_can_pause(self.guard)
        self._rejected: dict[Any, Any] = {}

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> GuardCapability:
        own = copy.copy(self)
        own._run = PausingRun(self.guard, SOURCE, _parent.get() or str(ctx.conversation_id))
        own._ctx, own._allowed, own._mark = ctx, set(), {}
        return own

    def get_wrapper_model(self, model: Model) -> Model:
        return _GuardedModel(model, self)

    async def before_model_request(self, ctx: RunContext[Any], request_context: Any) -> Any:
        self._ctx = ctx
        return request_context

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        """Swap the approvals that a run is resumed with for those that its verdict gives."""
        if not (isinstance(node, UserPromptNode) and node.deferred_tool_results):
            return node
        given, (response, answered) = node.deferred_tool_results, _last_response(ctx.messages)
        if not (response and (review := _mark_of(response).get("review"))):
            return node
        paused = [c.tool_call_id for c in response.tool_calls if c.tool_call_id not in answered]
        own = {id: _as_verdict(answer) for id, answer in given.to_tool_call_results().items()}
        notes = await arun(self._run.settle(review, paused, own))
        self._allowed = {id for id, note in notes.items() if note is None}
        # An approved call that raised CallDeferred comes back here with its result.
        approvals: Json = {
            id: ToolDenied(note) if note else ToolApproved()
            for id, note in notes.items()
            if id not in given.calls
        }
        return replace(node, deferred_tool_results=replace(given, approvals=approvals))

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        id, mark = call.tool_call_id, self._mark or _mark_of(_last_response(ctx.messages)[0])
        if note := mark.get("blocked", {}).get(id):
            raise ToolFailed(note)
        if mark.get("review") and id not in self._allowed:
            raise ApprovalRequired({KEY: {"review": mark["review"]}})
        if (
            self._run.enforces
            and id not in mark.get("calls", ())
            and self._is_guarded(call.tool_name)
        ):
            raise InputError(
                f"The call to {call.tool_name} did not come from the guarded model, so it was "
                "stopped: remove the capability that makes or runs calls by itself."
            )
        token = _parent.set(self._run.conversation_id)
        try:
            return await handler(args)
        finally:
            _parent.reset(token)

    async def handle_deferred_tool_calls(self, ctx: RunContext[Any], *, requests: Any) -> None:
        if self._run.held and _parent.get():
            raise InputError(
                "A subagent's action needs a review, but a run inside a tool cannot pause: give "
                "the tool to the outer agent, or run the subagent after the outer run has ended."
            )

    async def after_run(self, ctx: RunContext[Any], *, result: Any) -> Any:
        if self._run.held and isinstance(result.output, DeferredToolRequests):
            state = {"messages": result.all_messages_json().decode()}
            await arun(self._run.pause(state, [] if ctx.deps is None else ["deps"]))
        return result

    def _is_guarded(self, tool: str) -> bool:
        gate = self._run.guard.config.gate
        return gate.threshold_of(tool) is not None or tool in gate.restricted_tools

    def _prompt(self, messages: Any, settings: Any, parameters: ModelRequestParameters) -> Prompt:
        prompt = to_prompt(messages, parameters)
        prompt.conversation_id, prompt.is_delegated = self._run.conversation_id, bool(_parent.get())
        return prompt

    def _situation(self, parameters: ModelRequestParameters) -> Situation:
        history = to_prompt(self._ctx.messages, parameters).messages  # Before any was trimmed.
        answers = frozenset(tool.name for tool in parameters.output_tools)
        return Situation(
            as_context(self._ctx.deps), history, answer_tools=answers, plain_replies=True
        )

    def _check_tools(self, parameters: ModelRequestParameters, tools: Toolbox) -> None:
        for tool in parameters.function_tools:
            if tool.kind == "external" and self._is_guarded(tool.name):
                raise InputError(
                    f"{tool.name} is an external tool, which the guard cannot stop: list it in "
                    "read_only, or make it a function tool that raises CallDeferred."
                )
        # A tool that is hidden in this step, or that only a parent has, is no misspelling.
        toolsets = self._ctx.agent.toolsets if self._ctx.agent else ()
        known = {name for toolset in toolsets for name in getattr(toolset, "tools", ())}
        if known <= tools.schemas.keys() and not _parent.get():
            self._run.guard.check_tools(tools)

    async def _answer(self, model: Model, *request: Any) -> ai.ModelResponse:
        prompt, situation = self._prompt(*request), self._situation(request[2])
        self._check_tools(request[2], prompt.tools)
        self._allowed.clear()  # Some servers use the same call ids in every answer.
        answer = await arun(
            self._run.step(prompt, to_backend(self._rejected, model, *request), situation)
        )
        calls = answer.action.tool_calls
        response: ai.ModelResponse
        if answer.sample and answer.decision:
            spent, response = answer.decision.usage, answer.sample.native
            response.usage = RequestUsage(
                input_tokens=spent.prompt_tokens,
                output_tokens=spent.completion_tokens,
                cache_read_tokens=spent.cached_tokens,
            )
        else:
            parts = [ai.ToolCallPart(call.name, call.arguments, str(call.id)) for call in calls]
            response = ai.ModelResponse(parts, model_name=model.model_name)
        if answer.review:  # An output tool would end the run before the held calls could pause.
            outputs = [c for c in response.tool_calls if c.tool_name in situation.answer_tools]
            response.parts = [part for part in response.parts if part not in outputs]
        mark = {"calls": [c.id for c in calls], "review": answer.review, "blocked": answer.blocked}
        response.metadata = {**(response.metadata or {}), KEY: mark}
        self._mark = mark
        return response

    def _observe(self, model: Model, response: ai.ModelResponse, *request: Any) -> None:
        self._mark = {"calls": [call.tool_call_id for call in response.tool_calls]}
        try:
            prompt, backend = self._prompt(*request), to_backend(self._rejected, model, *request)
            self._run.guard.observe(
                prompt, backend, to_sample(response), self._situation(request[2])
            )
        except Exception as error:
            self.guard.observer.lose(repr(error))


class _GuardedModel(WrapperModel):
    def __init__(self, model: Model, capability: GuardCapability) -> None:
        super().__init__(model)
        self._capability = capability

    async def request(
        self, messages: Any, model_settings: Any, model_request_parameters: Any
    ) -> ai.ModelResponse:
        request = list(messages), model_settings, model_request_parameters
        self._capability._run.next_request()
        if self._capability._run.enforces:
            return await self._capability._answer(self.wrapped, *request)
        response = await self.wrapped.request(*request)
        self._capability._observe(self.wrapped, response, *request)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: Any,
        model_settings: Any,
        model_request_parameters: Any,
        run_context: Any = None,
    ) -> AsyncIterator[Any]:
        request = list(messages), model_settings, model_request_parameters
        self._capability._run.next_request()
        if self._capability._run.enforces:
            response = await self._capability._answer(self.wrapped, *request)
            # `run_stream` would take the words beside a held call for the final answer.
            shows = not _mark_of(response)["review"]
            yield CompletedStreamedResponse(
                response, model_request_parameters=model_request_parameters, replay_events=shows
            )
            return
        async with self.wrapped.request_stream(*request, run_context) as stream:
            yield stream
        self._capability._observe(self.wrapped, stream.get(), *request)


class ReviewWorker(Worker):
    """Resumes an agent's paused runs when their verdicts come or their deadlines pass.

    Args:
        agent: The agent, which must have the capability.
        capability: The agent's `GuardCapability`.
        on_answer: Gets the conversation's id and the result of the resumed run. The result's
            output is `DeferredToolRequests` if the run has paused again.
        run_options: Gets a conversation's id, and returns keywords for `run`, such as `deps`.
    """

    def __init__(
        self,
        agent: AbstractAgent[Any, Any],
        capability: GuardCapability,
        *,
        on_answer: OnAnswer | None = None,
        run_options: RunOptions | None = None,
    ) -> None:
        guard = capability.guard
        if guard.reviews is None:
            raise InputError("A worker needs a guard that has a store: pass store= to it.")
        leaves: list[Any] = []
        agent.root_capability.apply(leaves.append)
        if not any(isinstance(leaf, GuardCapability) for leaf in leaves):
            raise InputError("This agent has no guard: pass capabilities=[...] to Agent.")
        super().__init__(guard.reviews, SOURCE, guard.config.recording.agent, on_answer)
        self._resumed_agent, self._run_options = agent, run_options

    def wake(self, wakeup: Wakeup) -> Flow[tuple[str, Any]]:
        """Resume the run of one review. With no approvals given, it takes the queue's verdict."""

        async def resume(state: Json, conversation_id: str, **options: Any) -> Any:
            return await self._resumed_agent.run(
                message_history=ai.ModelMessagesTypeAdapter.validate_json(state["messages"]),
                deferred_tool_results=DeferredToolResults(),
                conversation_id=conversation_id,
                **options,
            )

        return resumed(wakeup.state, self._run_options, resume)


def _last_response(messages: list[ai.ModelMessage]) -> tuple[ai.ModelResponse | None, set[Any]]:
    """Return the model's latest response, and the ids of the calls that have a result since."""
    answered: set[Any] = set()
    for message in reversed(messages):
        if isinstance(message, ai.ModelResponse):
            return message, answered
        answered |= {getattr(part, "tool_call_id", None) for part in message.parts}
    return None, answered


def _mark_of(response: ai.ModelResponse | None) -> Json:
    mark: Json = ((response and response.metadata) or {}).get(KEY) or {}
    return mark


def _as_verdict(answer: object) -> CallVerdict:
    if isinstance(answer, ToolApproved):
        arguments = answer.override_args
        return CallVerdict(type="approve" if arguments is None else "edit", arguments=arguments)
    if isinstance(answer, ToolDenied):
        return CallVerdict(type="reject", message=answer.message)
    return CallVerdict(type="respond", message=str(getattr(answer, "return_value", answer)))
