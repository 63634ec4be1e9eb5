"""The guard as middleware for `create_agent`.

Sampling happens in the model node, whose result is checkpointed. The pause happens in a later
node that reads only that result, so resuming never samples again.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr, hook_config
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.types import Command

from agentguard import Guard, InputError
from agentguard._internal.flow import Call, Flow, arun, run
from agentguard_langgraph.backend import LangChainModel, read_message
from agentguard_langgraph.chat_model import GuardedChatModel
from agentguard_langgraph.convert import to_prompt
from agentguard_langgraph.pending import Pending
from agentguard_langgraph.review import MAX_REPEATS, Review

_PENDING = "agentguard_pending"
_REVIEWED = "agentguard_reviewed"
_REMEMBERED_MODELS = 64

Request = ModelRequest[Any]
Response = ModelResponse[Any] | ExtendedModelResponse[Any]


class GuardState(AgentState[Any]):
    agentguard_pending: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]
    agentguard_reviewed: NotRequired[Annotated[dict[str, str], PrivateStateAttr]]
    """The latest message that was reviewed through a store, with that review's id and store."""


class GuardMiddleware(AgentMiddleware[GuardState, Any, Any]):
    """Guards the agent's own model, and pauses for a person when a step escalates.

    Takes the settings of `Guard`, or a guard, whose model then stands in for the agent's. List
    it last, so that other middleware sees the real model and only reviewed calls.
    """

    state_schema = GuardState

    def __init__(
        self, guard: Guard | None = None, *, max_repeats: int = MAX_REPEATS, **settings: Any
    ) -> None:
        super().__init__()
        if not isinstance(guard, Guard | None):
            raise InputError("GuardMiddleware takes a Guard or its settings, such as k=5.")
        if max_repeats < 1:
            raise InputError(f"max_repeats is {max_repeats}: use 1 or more.")
        self._own = self._latest = guard.replace(**settings) if guard else Guard(**settings)
        self._settings = settings
        self._max_repeats = max_repeats
        self._stand_ins: dict[int, tuple[Any, GuardedChatModel]] = {}

    @property
    def guard(self) -> Guard:
        """The guard at work: a guarded model brings its own observer, and perhaps a store."""
        return self._latest

    def wrap_model_call(
        self, request: Request, handler: Callable[[Request], ModelResponse[Any]]
    ) -> Response:
        return run(self._step(request, handler))

    async def awrap_model_call(
        self, request: Request, handler: Callable[[Request], Awaitable[ModelResponse[Any]]]
    ) -> Response:
        return await arun(self._step(request, handler))

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return run(self._call_tool(request, handler))

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return await arun(self._call_tool(request, handler))

    @hook_config(can_jump_to=["model", "end"])
    def after_model(self, state: GuardState, runtime: Any) -> dict[str, Any] | None:
        stored = state.get(_PENDING)
        if not stored:
            return None
        answered = set()
        for shown in reversed(state["messages"]):
            if isinstance(shown, AIMessage):
                break
            if isinstance(shown, ToolMessage):
                answered.add(shown.tool_call_id)
        assert isinstance(shown, AIMessage)
        review = Review(
            Pending.load(stored),
            shown,
            self._max_repeats,
            answered,
            self.guard,
            state["messages"],
        ).resolve()
        update: dict[str, Any] = {"messages": review.updates(), _PENDING: None}
        if review.pending.store and review.to_run:
            update[_REVIEWED] = {
                "message": review.message.id,
                "review": review.pending.decision.id,
                "store": review.pending.store,
            }
        if review.changed and state.get("structured_response") is not None:
            update["structured_response"] = None  # It was parsed from the answer that was replaced.
        # Otherwise the agent's own routing is right, and later middleware must still run.
        if review.after and not review.to_run:
            update["jump_to"] = review.next
        return update

    @hook_config(can_jump_to=["model", "end"])
    async def aafter_model(self, state: GuardState, runtime: Any) -> dict[str, Any] | None:
        stored: Any = state.get(_PENDING)
        if stored and stored.get("store"):
            return await asyncio.to_thread(self.after_model, state, runtime)
        return self.after_model(state, runtime)

    def _call_tool(self, request: Any, handler: Callable[[Any], Any]) -> Flow[Any]:
        execute, reviewed = Call(*[partial(handler, request)] * 2), request.state.get(_REVIEWED)
        calling = (m.id for m in reversed(request.state["messages"]) if isinstance(m, AIMessage))
        if not reviewed or reviewed["message"] != next(calling, None):
            return (yield execute)
        from agentguard_langgraph.inbox import store_of
        from agentguard_langgraph.once import once

        store = store_of(self.guard, reviewed["store"])
        return (yield from once(store, reviewed["review"], request.tool_call, execute))

    def _step(self, request: Request, handler: Callable[[Request], Any]) -> Flow[Response]:
        def call(request: Request) -> Flow[ModelResponse[Any]]:
            answer: ModelResponse[Any] = yield Call(*[partial(handler, request)] * 2)
            return answer

        stand_in = self._stand_in(request.model)
        if stand_in.guard.mode == "observe" and not isinstance(request.model, GuardedChatModel):
            response = yield from call(request)
            _observe(stand_in, request, response)
            return response
        steps: list[tuple[Pending | None, Any]] = []
        update = {
            "on_step": lambda *step: steps.append(step),
            "history": request.state["messages"],
            "answer_tools": _answer_tools(request),
        }
        response = yield from call(request.override(model=stand_in.model_copy(update=update)))
        if not steps:
            raise InputError(
                "Other middleware replaced the guarded model, so this step was not guarded: "
                "list GuardMiddleware last."
            )
        pending, usage = steps[-1]
        # Other middleware judges the history's size by this.
        response.result[0] = response.result[0].model_copy(update={"usage_metadata": usage})
        stored = pending and pending.model_dump(mode="json")
        if not stored and not request.state.get(_PENDING):
            return response
        return ExtendedModelResponse(response, Command(update={_PENDING: stored}))

    def _stand_in(self, model: Any) -> GuardedChatModel:
        """Kept for each model, since it remembers which parameters the server refuses."""
        known = self._stand_ins.get(id(model))
        if known is None:
            guard, backend = self._own, None
            if guard.backend is None and isinstance(model, GuardedChatModel):
                guard = self._latest = model.guard.replace(**self._settings)
            elif guard.backend is None:
                backend = LangChainModel(model)
            if len(self._stand_ins) >= _REMEMBERED_MODELS:
                self._stand_ins.clear()
            known = model, GuardedChatModel(guard, backend=backend)
            self._stand_ins[id(model)] = known
        return known[1]


def _answer_specs(request: Request) -> list[Any]:
    strategy: Any = request.response_format
    if strategy is None or isinstance(strategy, ProviderStrategy):
        return []
    if not isinstance(strategy, ToolStrategy):
        strategy = ToolStrategy(getattr(strategy, "schema", strategy))
    return list(strategy.schema_specs)


def _answer_tools(request: Request) -> frozenset[str] | None:
    if request.response_format is None:
        return None
    return frozenset(spec.name for spec in _answer_specs(request))


def _observe(stand_in: GuardedChatModel, request: Request, response: ModelResponse[Any]) -> None:
    guard, taken = stand_in.guard, response.result[0]
    try:
        assert isinstance(taken, AIMessage)
        system = [request.system_message] if request.system_message else []
        messages = [*system, *request.messages]
        answers = [{"name": s.name, "parameters": s.json_schema} for s in _answer_specs(request)]
        tools = [*request.tools, *answers]
        if request.response_format is not None:
            read_only = {*guard.read_only, *(answer["name"] for answer in answers)}
            guard = guard.letting_replies_through().replace(read_only=read_only)
        options = {"tool_choice": request.tool_choice} if request.tool_choice else {}
        backend = guard.backend or stand_in.backend.given(
            messages, tools, options | request.model_settings
        )
        prompt = to_prompt(messages, tools, request.tool_choice)
        guard.observe(prompt, backend, read_message(taken), own=guard.backend is None)
    except Exception as error:
        guard.observer.lose(repr(error))
