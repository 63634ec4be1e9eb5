"""A shop agent, built with `create_agent` or by hand. As a script, one phase of a paused run."""

import asyncio
import json
import sys

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from agentguard import Guard, ScriptedModel
from agentguard_langgraph import GuardedChatModel, GuardMiddleware, review_node
from testkit.shop import ASK, refund

# One loop for all runs, since a chat model's connections belong to the first.
LOOP = asyncio.new_event_loop()
CONFIG = {"configurable": {"thread_id": "t1"}}


def decisions(*verdicts):
    return Command(resume={"decisions": list(verdicts)})


class Shop:
    def __init__(
        self,
        model,
        kind="agent",
        is_async=False,
        checkpointer=...,
        middleware=(),
        agent=(),
        **settings,
    ):
        self.model, self.is_async, self.ran, self.looked_up = model, is_async, [], []

        @tool
        def refund(order: str, amount: float) -> str:
            """Refund an order."""
            self.ran.append((order, amount))
            return "refunded"

        @tool
        def lookup(order: str) -> str:
            """Look an order up."""
            self.looked_up.append(order)
            return "paid"

        tools, settings = [refund, lookup], {"read_only": ["lookup"], "seed": 1} | settings
        saver = InMemorySaver() if checkpointer is ... else checkpointer
        if not isinstance(model, BaseChatModel):
            model, settings = GuardedChatModel(Guard(model, **settings)), {}
        if kind == "graph":
            self.graph = self._by_hand(model, tools).compile(saver)
        else:
            self.middleware = [
                *middleware,
                *([GuardMiddleware(**settings)] if kind == "agent" else []),
            ]
            self.graph = create_agent(
                model, tools, middleware=self.middleware, checkpointer=saver, **dict(agent)
            )

    @staticmethod
    def _by_hand(model, tools):
        graph, guard, model = StateGraph(MessagesState), model.guard, model.bind_tools(tools)
        graph.add_node(
            "model", (lambda state: state["messages"]) | model | (lambda m: {"messages": [m]})
        )
        graph.add_node("review", review_node(guard))
        graph.add_node("tools", ToolNode(tools))
        for edge in [(START, "model"), ("model", "review"), ("tools", "model")]:
            graph.add_edge(*edge)
        return graph

    def run(self, given):
        """The question that it paused on, or None."""
        invoke = self.graph.ainvoke if self.is_async else self.graph.invoke
        result = invoke(given, CONFIG)
        self.result = LOOP.run_until_complete(result) if self.is_async else result
        return next((pause.value for pause in self.result.get("__interrupt__", ())), None)

    def start(self):
        return self.run({"messages": ASK})

    def resume(self, *verdicts):
        return self.run(decisions(*verdicts))

    def stream(self, given, mode):
        async def listed():
            return [event async for event in self.graph.astream(given, CONFIG, stream_mode=mode)]

        return (
            LOOP.run_until_complete(listed())
            if self.is_async
            else list(self.graph.stream(given, CONFIG, stream_mode=mode))
        )

    @property
    def state(self):
        return self.graph.get_state(CONFIG).values

    @property
    def messages(self):
        return self.state["messages"]


if __name__ == "__main__":
    path, kind, phase = sys.argv[1:]
    # Each process would choose other amounts than the other, so sampling again would show.
    amounts = range(10) if phase == "start" else range(100, 110)
    with SqliteSaver.from_conn_string(path) as saver:
        shop = Shop(
            ScriptedModel({refund(n): 0.1 for n in amounts}, "Done."), kind, checkpointer=saver
        )
        if phase == "start":
            amount = shop.start()["action_requests"][0]["args"]["amount"]
            print(json.dumps({"ran": shop.ran, "amount": amount}))
        else:
            shop.resume({"type": "approve"})
            print(json.dumps({"ran": shop.ran, "samplings": shop.model.calls}))
