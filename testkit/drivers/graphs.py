"""Drivers for LangGraph, in which a thread is interrupted."""

import copy
from contextlib import suppress
from typing import Annotated

from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.tools import InjectedToolCallId, StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from agentguard import Guard
from agentguard_langgraph import GuardedChatModel, GuardMiddleware, resume, review_node
from testkit.drivers.base import PROVIDER_ERRORS, Driver, Killed, Run
from testkit.frameworks import TOOL_NAMES


class GraphDriver(Driver):
    """A LangGraph agent. Its thread's id is its conversation id, so it always has one."""

    verdicts_from = ("queue", "application")
    pauses = True

    def build(self, model, tools, settings, checkpointer):
        """Return the compiled graph."""
        raise NotImplementedError

    def __init__(self, provider_url, stack):
        super().__init__(provider_url, stack)
        self._model = ChatOpenAI(model="m", base_url=provider_url, api_key="key", max_retries=0)
        self._tools, self._threads = list(map(self._tool, TOOL_NAMES)), 0

    def begin(self, world):
        super().begin(world)
        self._threads += 1
        self._config = {"configurable": {"thread_id": world.conversation_id or f"t{self._threads}"}}
        self._saver, self._lost, self._said = InMemorySaver(), None, []

    def restart(self, settings):
        own = {"use_responses_api": self.world.api == "responses", **self.world.options}
        model, self._store = self._model.model_copy(update=own), settings["store"]
        self._graph = self.build(model, self._tools, settings, self._saver)

    def step(self, user_text=None):
        # A message that is sent again under its id is no new message: the graph only starts anew.
        self._said += [HumanMessage(user_text, id=f"u{len(self._said)}")] if user_text else []
        self._run({"messages": self._said[-1:]})

    def collect(self, verdict=None, lost=None):
        saver, self._lost = self._saver, lost
        saved = lost and copy.deepcopy((saver.storage, saver.writes))
        with suppress(Killed):
            if verdict:
                self._run(Command(resume={"decisions": self._decisions(verdict)}))
            elif self._graph.get_state(self._config).interrupts:
                self._show(resume(self._graph, self._config, self._store, timeout=0))
        if lost:
            saver.storage, saver.writes = saved
        self._lost = None

    def _run(self, given):
        modes = ["values", "messages"] if self.world.streams else ["values"]
        try:
            for mode, event in self._graph.stream(given, self._config, stream_mode=modes):
                self._show(event if mode == "values" else {"messages": event[:1]})
        except PROVIDER_ERRORS as error:
            self.world.errors.append(error)

    def _show(self, state):
        """A chat window shows every message except the results of tools."""
        messages = (state or {}).get("messages", ())
        self.world.shown += [message.text for message in messages if message.type != "tool"]

    def _decisions(self, verdict):
        if verdict.pick is not None:
            return [{"type": "pick", "index": verdict.pick}]
        return [
            call | {"edited_action": {"name": call.get("name"), "args": call.get("arguments")}}
            for call in verdict.calls
        ]

    def _tool(self, name):
        def run(amount: int, id: Annotated[str, InjectedToolCallId]):
            if self._lost == "before the tools":
                raise Killed
            self.world.ledger.append(Run(id, (name, amount), not self._lost))
            return "ok"

        return StructuredTool.from_function(run, name=name, description=f"The {name} tool.")


class Middleware(GraphDriver):
    def build(self, model, tools, settings, checkpointer):
        middleware = [GuardMiddleware(**settings)]
        return create_agent(model, tools, middleware=middleware, checkpointer=checkpointer)


class ReviewNode(GraphDriver):
    def build(self, model, tools, settings, checkpointer):
        graph, guard = StateGraph(MessagesState), Guard(model, **settings)
        guarded = GuardedChatModel(guard).bind_tools(tools)
        graph.add_node("model", lambda state: {"messages": [guarded.invoke(state["messages"])]})
        graph.add_node("review", review_node(guard))
        graph.add_node("tools", ToolNode(tools))
        for edge in [(START, "model"), ("model", "review"), ("tools", "model")]:
            graph.add_edge(*edge)
        return graph.compile(checkpointer)
