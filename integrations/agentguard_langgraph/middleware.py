"""The guard as middleware for `create_agent`.

Sampling happens in the model node, whose result is checkpointed. The pause happens in a later
node that reads only that result, so resuming never samples again.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, NotRequired, Unpack

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr, hook_config
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage
from langgraph.types import Command

from agentguard import Guard, InputError
from agentguard.integration import Call, Flow, SettingsWithModel, arun, run
from agentguard.messages import Toolbox
from agentguard_langgraph.answers import situation_of
from agentguard_langgraph.backend import LangChainModel
from agentguard_langgraph.chat_model import GuardedChatModel
from agentguard_langgraph.convert import definition_of, to_prompt
from agentguard_langgraph.pending import Pending
from agentguard_langgraph.review import MAX_REPEATS, client_of, review
from agentguard_langgraph.routes import is_subagent, refuse_renamed_calls, watching_subagents
from agentguard_langgraph.samples import read_message
from agentguard_langgraph.tool_calls import run_once

_PENDING = "agentguard_pending"
_REVIEWED = "agentguard_reviewed"
_REMEMBERED_MODELS = 64

Request = ModelRequest[Any]
Response = ModelResponse[Any] | ExtendedModelResponse[Any]


class GuardState(AgentState[Any]):
    """What the middleware keeps in the checkpoint between its nodes."""

    agentguard_pending: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]
    agentguard_reviewed: NotRequired[Annotated[dict[str, str], PrivateStateAttr]]
    """The latest message that was reviewed through a store, with that review's id and store."""


class GuardMiddleware(AgentMiddleware[GuardState, Any, Any]):
    """Guards the agent's own model, and pauses for a person when a step escalates.

    List it last, so that other middleware sees the real model and only reviewed calls.

    Args:
        guard: A guard to use. If it has a model, that model stands in for the agent's.
        max_repeats: How often the model may propose a blocked call before the run ends.
        **settings: Any of the settings of `Guard`.
    """

    state_schema = GuardState

    def __init__(
        self,
        guard: Guard | None = None,
        *,
        max_repeats: int = MAX_REPEATS,
        **settings: Unpack[SettingsWithModel],
    ) -> None:
        super().__init__()
        if not isinstance(guard, Guard | None):
            raise InputError("GuardMiddleware takes a Guard or its settings, such as k=5.")
        if max_repeats < 1:
            raise InputError(f"max_repeats is {max_repeats}: use 1 or more.")
        self._own = self._latest = guard.replace(**settings) if guard else Guard(**settings)
        self._settings = settings
        self._max_repeats = max_repeats
        self._offered: dict[str, Any] = {}
        self._checked: set[str] = set()
        self._stand_ins: dict[int, tuple[Any, GuardedChatModel]] = {}

    @property
    def guard(self) -> Guard:
        """The guard in use. If the agent's model is a GuardedChatModel, it is based on that."""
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
        with watching_subagents(request.tool_call["id"], self._guarded_tools(request)):
            return run(self._call_tool(request, handler))

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        with watching_subagents(request.tool_call["id"], self._guarded_tools(request)):
            return await arun(self._call_tool(request, handler))

    @hook_config(can_jump_to=["model", "end"])
    def after_model(self, state: GuardState, runtime: Any) -> dict[str, Any] | None:
        if last := _last_answer(state):
            refuse_renamed_calls(last, self.guard)
        if not (stored := state.get(_PENDING)):
            return None
        pending = Pending.load(stored)
        result = review(pending, state["messages"], self.guard, self._max_repeats, runs_once=True)
        update: dict[str, Any] = {"messages": result.updates(), _PENDING: None}
        if pending.store and result.to_run:
            update[_REVIEWED] = {
                "message": result.message.id,
                "review": pending.decision.id,
                "store": pending.store,
            }
        if result.changed and state.get("structured_response") is not None:
            update["structured_response"] = None  # It was parsed from the answer that was replaced.
        # Jump only if the review added messages and left no call to run. In other cases the agent's
        # own routing is right, and later middleware must still run.
        if result.after and not result.to_run:
            update["jump_to"] = result.next
        return update

    @hook_config(can_jump_to=["model", "end"])
    async def aafter_model(self, state: GuardState, runtime: Any) -> dict[str, Any] | None:
        stored: Any = state.get(_PENDING)
        if stored and stored.get("store"):
            return await asyncio.to_thread(self.after_model, state, runtime)
        return self.after_model(state, runtime)

    def _call_tool(self, request: Any, handler: Callable[[Any], Any]) -> Flow[Any]:
        execute, reviewed = Call(*[partial(handler, request)] * 2), request.state.get(_REVIEWED)
        last = _last_answer(request.state)
        if not (reviewed and last and reviewed["message"] == last.id):
            return (yield execute)
        client = client_of(self.guard, reviewed["store"])
        return (yield from run_once(client, reviewed["review"], request.tool_call, execute))

    def _guarded_tools(self, request: Any) -> set[str]:
        """Return the agent's guarded tools, and raise an error if the settings name another.

        Only a tool call shows all of the tools: other middleware may hide some from the model.
        """
        gate, tools = (
            self.guard.config.gate,
            self._offered | {t.name: t for t in request.runtime.tools},
        )
        if gate.mode == "observe":
            return set()
        # A subagent may share its parent's settings while it has only some of the tools.
        if tools.keys() != self._checked and (gate.per_tool or gate.rules) and not is_subagent():
            self.guard.check_tools(Toolbox(map(definition_of, tools.values())))
            self._checked = set(tools)
        return {
            name for name in tools if gate.threshold_of(name) is not None
        } | gate.restricted_tools

    def _step(self, request: Request, handler: Callable[[Request], Any]) -> Flow[Response]:
        def call(request: Request) -> Flow[ModelResponse[Any]]:
            answer: ModelResponse[Any] = yield Call(*[partial(handler, request)] * 2)
            return answer

        stand_in = self._stand_in(request.model)
        guard = stand_in.guard.snapshot()
        self._offered = self._offered | {
            t.name: t for t in request.tools if not isinstance(t, dict)
        }
        if guard.config.gate.mode == "observe" and not isinstance(request.model, GuardedChatModel):
            response = yield from call(request)
            _observe(guard, stand_in, request, response)
            return _with_pending(request, response, None)
        steps: list[tuple[Pending | None, Any]] = []
        update = {
            "guard": guard,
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
        # Report the chosen sample's usage, from which other middleware estimates the history's
        # size.
        response.result[0] = response.result[0].model_copy(update={"usage_metadata": usage})
        return _with_pending(request, response, pending)

    def _stand_in(self, model: Any) -> GuardedChatModel:
        """Return the `GuardedChatModel` that replaces this model.

        It is cached, because it learns which parameters the server rejects.
        """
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


def _with_pending(
    request: Request, response: ModelResponse[Any], pending: Pending | None
) -> Response:
    """Put the step's review in the state, in place of any that an abandoned pause left there."""
    if not pending and not request.state.get(_PENDING):
        return response
    stored = pending and pending.model_dump(mode="json")
    return ExtendedModelResponse(response, Command(update={_PENDING: stored}))


def _last_answer(state: Any) -> AIMessage | None:
    return next((m for m in reversed(state["messages"]) if isinstance(m, AIMessage)), None)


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


def _observe(
    guard: Guard, stand_in: GuardedChatModel, request: Request, response: ModelResponse[Any]
) -> None:
    taken = response.result[0]
    try:
        assert isinstance(taken, AIMessage)
        system = [request.system_message] if request.system_message else []
        messages = [*system, *request.messages]
        answers = [{"name": s.name, "parameters": s.json_schema} for s in _answer_specs(request)]
        tools = [*request.tools, *answers]
        options = {"tool_choice": request.tool_choice} if request.tool_choice else {}
        backend = guard.backend or stand_in.backend.given(
            messages, tools, options | request.model_settings
        )
        prompt = to_prompt(messages, tools, request.tool_choice)
        situation = situation_of(messages, request.state["messages"], _answer_tools(request))
        guard.observe(prompt, backend, read_message(taken), situation, own=guard.backend is None)
    except Exception as error:
        guard.observer.lose(repr(error))
