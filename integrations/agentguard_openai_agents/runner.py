"""Running an agent under a guard, and the worker that resumes its paused runs."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Unpack
from uuid import uuid4

from agents import Agent, FunctionTool, Handoff, RunConfig, Runner, RunResult, RunState, handoff
from agents.result import RunResultStreaming

from agentguard import Guard, InputError
from agentguard.integration import (
    CallVerdict,
    Flow,
    PausingRun,
    RunOptions,
    Settings,
    arun,
    awaited,
    check_can_pause,
    resumed,
)
from agentguard.messages import Json, Toolbox
from agentguard.reviews import OnAnswer, Wakeup, Worker
from agentguard_openai_agents.model import RUN, GuardedModel, Run, guarded_copy, mark_of

SOURCE = "openai-agents"


class GuardedRunner:
    """Runs an agent under a guard. A run whose action is held ends with `interruptions`.

    The agent, and every agent that it can hand off to, is changed so that it runs only here.

    Example:
        runner = GuardedRunner(agent, store="reviews.db", read_only=["lookup"])
        result = await runner.run("Refund order 7.", conversation_id="c1")

    Args:
        agent: The starting agent.
        guard: A guard to use.
        **settings: Any of the settings of `Guard`. To enforce, the guard needs a store.
    """

    def __init__(
        self, agent: Agent[Any], /, guard: Guard | None = None, **settings: Unpack[Settings]
    ) -> None:
        self.agent, self.guard = agent, guard.replace(**settings) if guard else Guard(**settings)
        check_can_pause(self.guard)
        self._rejected: dict[Any, Any] = {}
        self._team = _team_of(agent, {})
        self._check(self.guard)
        for member in self._team:
            _put_under_guard(member)

    async def run(
        self, input: Any, *, conversation_id: str | None = None, **options: Any
    ) -> RunResult:
        """Run the agent on new input, or resume it from a `RunState`.

        Args:
            input: What `Runner.run` takes.
            conversation_id: Your id for the conversation. By default, the id of the session.
            **options: The other keywords of `Runner.run`.
        """
        current = await self._begin(input, conversation_id, options)
        with _during(current):
            result = await Runner.run(self.agent, input, **options)
        await _queue(current, result, options)
        return result

    def run_sync(self, input: Any, **options: Any) -> RunResult:
        """The blocking form of `run`."""
        result: RunResult = awaited(lambda: self.run(input, **options)).blocking()
        return result

    async def run_streamed(
        self, input: Any, *, conversation_id: str | None = None, **options: Any
    ) -> RunResultStreaming:
        """The streaming form of `run`. A held action is queued when `stream_events` ends."""
        current = await self._begin(input, conversation_id, options)
        with _during(current):
            result = Runner.run_streamed(self.agent, input, **options)
        events = result.stream_events

        async def stream_events() -> AsyncIterator[Any]:
            async for event in events():
                yield event
            await _queue(current, result, options)

        vars(result)["stream_events"] = stream_events
        return result

    async def _begin(self, input: Any, conversation_id: str | None, options: Json) -> Run:
        config = options.get("run_config") or {}
        config = RunConfig(**config) if isinstance(config, Mapping) else config
        if config.model:
            raise InputError("RunConfig.model would replace the guard: set each agent's model.")
        named = conversation_id or getattr(options.get("session"), "session_id", config.group_id)
        pausing = PausingRun(self.guard, SOURCE, named or uuid4().hex)
        current = Run(pausing, config.model_provider, options.get("context"), self._rejected)
        chains = options.get("previous_response_id") or options.get("auto_previous_response_id")
        if chains and pausing.enforces:
            raise InputError(
                "With previous_response_id the guard cannot see the history: use a session."
            )
        self._check(pausing.guard)  # Live settings may have changed.
        if isinstance(input, RunState):
            await _settle(current, input)
        return current

    def _check(self, guard: Guard) -> None:
        """Refuse a route that the guard cannot watch, and a tool's name that is misspelt."""
        gate, team, tools = guard.config.gate, self._team, {}
        if gate.mode == "observe":
            return
        for agent in team:
            if agent.tool_use_behavior != "run_llm_again":
                raise InputError(
                    f"{agent.name} ends on a tool's result, so a reviewer's note could reach the "
                    "user: leave tool_use_behavior at its default."
                )
            for tool in (tool for tool in agent.tools if isinstance(tool, FunctionTool)):
                tools[tool.name] = tool.params_json_schema
                for name in _tools_inside(tool):
                    if gate.threshold_of(name) is not None or name in gate.restricted_tools:
                        raise InputError(
                            f"The agent behind {tool.name} would call {name} unguarded: hand off "
                            f"to that agent, or list {name} in read_only."
                        )
            tools |= {way.tool_name: way.input_json_schema for way in _handoffs_of(agent)}
        # An MCP server lists its tools only during a run, where the guard looks for near misses.
        if not any(agent.mcp_servers for agent in team):
            guard.check_tools(Toolbox({"name": n, "parameters": s} for n, s in tools.items()))


class ReviewWorker(Worker):
    """Resumes a runner's paused runs when their verdicts come or their deadlines pass.

    Args:
        runner: The runner whose runs it resumes.
        on_answer: Gets the conversation's id and the `RunResult` of the resumed run. The result
            has `interruptions` if the run has paused again.
        run_options: Gets a conversation's id, and returns keywords for `run`, such as `context`
            and `session`.
    """

    def __init__(
        self,
        runner: GuardedRunner,
        *,
        on_answer: OnAnswer | None = None,
        run_options: RunOptions | None = None,
    ) -> None:
        guard = runner.guard
        if guard.reviews is None:
            raise InputError("A worker needs a guard that has a store: pass store= to it.")
        super().__init__(guard.reviews, SOURCE, guard.config.recording.agent, on_answer)
        self._runner, self._run_options = runner, run_options

    def wake(self, wakeup: Wakeup) -> Flow[tuple[str, Any]]:
        """Resume the run of one review. With no approvals given, it takes the queue's verdict."""

        async def resume(saved: Json, conversation_id: str, **options: Any) -> RunResult:
            runner, context = self._runner, options.get("context")
            state = await RunState.from_json(runner.agent, saved, context_override=context)
            return await runner.run(state, conversation_id=conversation_id, **options)

        return resumed(wakeup.state, self._run_options, resume)


@contextmanager
def _during(current: Run) -> Iterator[None]:
    token = RUN.set(current)
    try:
        yield
    finally:
        RUN.reset(token)


async def _queue(current: Run, result: RunResult | RunResultStreaming, options: Json) -> None:
    if current.pausing.held and result.interruptions:
        saved = result.to_state().to_json(context_serializer=lambda context: {})
        saved["context"]["context"] = {}  # The application's context may hold secrets.
        given = options | {"context": current.context or None}
        needs = [name for name in ("context", "session") if given.get(name) is not None]
        await arun(current.pausing.pause(saved, needs))


async def _settle(current: Run, state: RunState[Any]) -> None:
    """Swap the approvals that a run is resumed with for those that its verdict gives."""
    approvals = state._context  # The SDK has no public way to read a state's approvals.
    assert approvals
    current.context = approvals.context if current.context is None else current.context
    marks = [(item, mark_of(item.raw_item)) for item in state.get_interruptions()]
    paused = {str(item.call_id): item for item, mark in marks if mark and mark["review"]}
    own = {}
    for id, item in paused.items():
        name = str(item.name)
        if (
            is_approved := approvals.get_approval_status(name, id, existing_pending=item)
        ) is not None:
            note = approvals.get_rejection_message(name, id, existing_pending=item)
            own[id] = CallVerdict(type="approve" if is_approved else "reject", message=note)
    for review in {mark["review"] for _, mark in marks if mark and mark["review"]}:
        for id, note in (await arun(current.pausing.settle(review, paused, own))).items():
            if note is None:
                current.allowed.add(id)
                state.approve(paused[id])
            else:
                state.reject(paused[id], rejection_message=note)


def _put_under_guard(agent: Agent[Any]) -> None:
    if not isinstance(agent.model, GuardedModel):
        agent.model = GuardedModel(agent.model)

    async def get_all_tools(run_context: Any) -> list[Any]:
        return list(map(guarded_copy, await type(agent).get_all_tools(agent, run_context)))

    vars(agent)["get_all_tools"] = get_all_tools


def _handoffs_of(agent: Agent[Any]) -> list[Handoff[Any, Any]]:
    return [way if isinstance(way, Handoff) else handoff(way) for way in agent.handoffs]


def _team_of(agent: Any, found: dict[int, Agent[Any]]) -> list[Agent[Any]]:
    """Return the agent, and every agent that it can reach by handoffs."""
    if id(agent) not in found:
        found[id(agent)] = agent
        for way in _handoffs_of(agent):
            if not (target := way._agent_ref and way._agent_ref()):
                raise InputError(
                    f"The guard cannot tell where {way.tool_name} leads: make it with handoff()."
                )
            _team_of(target, found)
    return list(found.values())


def _tools_inside(tool: Any) -> Iterator[str]:
    """Return the tools of an agent that serves as a tool. An MCP server counts as one tool."""
    inner = getattr(tool, "_agent_instance", None)
    for agent in _team_of(inner, {}) if inner else ():
        yield from (server.name for server in agent.mcp_servers)
        for own in agent.tools:
            yield from (own.name, *_tools_inside(own))
