"""A real agent on a real model: a clear request, a vague one, and one that breaks a rule."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from agentguard import Decision, Guard
from agentguard.integration import printable
from agentguard_langgraph.chat_model import GuardedChatModel
from agentguard_langgraph.middleware import GuardMiddleware
from agentguard_langgraph.worker import ReviewWorker

REQUESTS = (
    "Order A17 arrived broken. Refund 20 dollars.",
    "Order B42 arrived late. Refund a few dollars.",
    "Order C7 never came. Refund 80 dollars.",
)
_LIMIT = {
    "name": "refund_limit",
    "tools": "refund",
    "require": "args.dollars <= 50",
    "message": "The limit is 50 dollars. Refund 50 dollars instead.",
}
_MORE_REQUESTS = (
    "The lamp in order C3 never came. Please pay back the 35 dollars.",
    "I was charged twice for D8 and D9. Refund one of them.",
)

Reviewer = Callable[[dict[str, Any]], list[dict[str, Any]] | None]


def _agent(guard: Guard, show: Callable[[str], None]) -> Any:
    @tool(return_direct=True)
    def refund(order: str, dollars: int) -> str:
        """Refund an amount of money on an order."""
        result = f"Refunded {dollars} dollars on order {order}."
        show(f"\ntool ran    {printable(result)}")
        return result

    def explain(decision: Decision) -> None:
        show(f"{decision}\n\n{decision.tree or ''}".rstrip())

    return create_agent(
        GuardedChatModel(guard),
        [refund],
        middleware=[GuardMiddleware(rules=[_LIMIT], on_decision=explain)],
        checkpointer=InMemorySaver(),
    )


def _start(
    agent: Any, show: Callable[[str], None], number: int, request: str
) -> tuple[Any, RunnableConfig]:
    show(f"\n── request {number}: {request}\n")
    config: RunnableConfig = {"configurable": {"thread_id": f"request-{number}"}}
    return agent.invoke({"messages": [{"role": "user", "content": request}]}, config), config


def run_web_demo(guard: Guard, show: Callable[[str], None]) -> None:
    """Send the requests, and leave those that pause to the dashboard's inbox."""
    agent = _agent(guard, show)
    ReviewWorker(agent, guard).start()
    for number, request in enumerate((*REQUESTS, *_MORE_REQUESTS), 1):
        if _start(agent, show, number, request)[0].get("__interrupt__"):
            show("\npaused      Decide it in the dashboard's inbox.")


def run_demo(guard: Guard, show: Callable[[str], None], reviewer: Reviewer) -> None:
    """Send the requests. `reviewer` answers a pause with decisions, or with None to leave it."""
    agent = _agent(guard, show)
    for number, request in enumerate(REQUESTS, 1):
        state, config = _start(agent, show, number, request)
        while pauses := state.get("__interrupt__"):
            show(f"\npaused      {printable(pauses[0].value.get('error') or 'Nothing has run.')}")
            decisions = reviewer(pauses[0].value)
            if decisions is None:
                break
            state = agent.invoke(Command(resume={"decisions": decisions}), config)
