"""Real open models, each with its own call format, run an agent. `make test-servers` runs these."""

import gc

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from agentguard import Guard
from agentguard.models.local import LocalModel
from agentguard.models.local.tree_runner import TreeRunner
from agentguard_langgraph import GuardedChatModel, GuardMiddleware
from testkit import GRANITE, SMOL3

pytestmark = [pytest.mark.servers, pytest.mark.timeout(1800)]

TASK = (
    "I am ada@example.com. Find my order, get its price, then refund that price. "
    "Call one tool at a time."
)
CONFIG = {"configurable": {"thread_id": "1"}}


@pytest.fixture(autouse=True)
def free_memory():
    """Each model takes about 6 GB, so one must be gone before the next one loads."""
    gc.collect()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        pytest.param(GRANITE, {}, id="granite"),
        pytest.param(SMOL3, {"enable_thinking": False}, id="smol"),
    ],
)
def test_an_agent_finishes_a_task_in_which_each_call_needs_the_last_result(name, options):
    ran = []

    def find_order(email: str) -> str:
        """Find the id of a customer's order."""
        ran.append(("find_order", email))
        return '{"order_id": "K482"}'

    def get_price(order_id: str) -> str:
        """Get the price of an order."""
        if order_id != "K482":
            return "Error: there is no order with that id."
        ran.append(("get_price", order_id))
        return '{"price": 37}'

    def refund(order_id: str, amount: int) -> str:
        """Refund an amount on an order."""
        ran.append(("refund", order_id, amount))
        return '{"status": "refunded"}'

    model = LocalModel(name, template_options=options, cache_bytes=1 << 29)
    assert isinstance(model.runner, TreeRunner)
    guard = Guard(model, k=4, seed=0, read_only=["find_order", "get_price"])
    agent = create_agent(
        GuardedChatModel(guard),
        [find_order, get_price, refund],
        middleware=[GuardMiddleware()],
        checkpointer=InMemorySaver(),
    )
    state = agent.invoke({"messages": TASK}, CONFIG)
    if "__interrupt__" in state:
        state = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), CONFIG)
    print(*(message.pretty_repr() for message in state["messages"]), sep="\n")
    # A small model may repeat a look-up, but the refund must run once, and last.
    assert set(ran[:-1]) == {("find_order", "ada@example.com"), ("get_price", "K482")}
    assert ran[-1] == ("refund", "K482", 37)
    assert "refund" in state["messages"][-1].text.lower()
