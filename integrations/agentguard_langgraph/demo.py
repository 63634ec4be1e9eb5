"""A real agent on a real model: a clear request, and one that leaves something open."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from agentguard import Decision, Guard
from agentguard.uncertainty.tree import printable
from agentguard_langgraph.chat_model import GuardedChatModel
from agentguard_langgraph.middleware import GuardMiddleware

REQUESTS = (
    "Order A17 arrived broken. Refund 20 dollars.",
    "Order B42 arrived late. Refund a few dollars.",
)

Reviewer = Callable[[dict[str, Any]], list[dict[str, Any]] | None]


def run_demo(guard: Guard, show: Callable[[str], None], reviewer: Reviewer) -> None:
    """`reviewer` answers an interrupt with decisions, or with None to leave the thread paused."""

    @tool(return_direct=True)
    def refund(order: str, dollars: int) -> str:
        """Refund an amount of money on an order."""
        result = f"Refunded {dollars} dollars on order {order}."
        show(f"\ntool ran    {printable(result)}")
        return result

    def explain(decision: Decision) -> None:
        show(f"{decision}\n\n{decision.tree or ''}".rstrip())

    agent = create_agent(
        GuardedChatModel(guard),
        [refund],
        middleware=[GuardMiddleware(on_decision=explain)],
        checkpointer=InMemorySaver(),
    )
    for number, request in enumerate(REQUESTS, 1):
        show(f"\n── request {number}: {request}\n")
        config: RunnableConfig = {"configurable": {"thread_id": number}}
        state = agent.invoke({"messages": [{"role": "user", "content": request}]}, config)
        while pauses := state.get("__interrupt__"):
            show(f"\npaused      {printable(pauses[0].value.get('error') or 'Nothing has run.')}")
            decisions = reviewer(pauses[0].value)
            if decisions is None:
                break
            state = agent.invoke(Command(resume={"decisions": decisions}), config)
