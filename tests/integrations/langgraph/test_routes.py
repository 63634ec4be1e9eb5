"""No route takes a call to its tool without the gate."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolSearchMiddleware, wrap_model_call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from agentguard import Guard, InputError, ScriptedModel
from agentguard.store.conversations import read_one
from agentguard_langgraph import GuardedChatModel, GuardMiddleware
from testkit.agents import CONFIG, Shop
from testkit.provider import Say
from testkit.shop import ASK, call, refund

ALWAYS = {"refund": "always"}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def tool(paid):
    def refund(order: str, amount: int) -> str:
        """Refund an order."""
        paid.append(amount)
        return "refunded"

    return refund


@pytest.fixture
def hosted(provider):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="m", base_url=provider.url, api_key="k")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("name", "cure"), [("refunds", "Did you mean 'refund'"), ("pay", "lookup")]
)
def test_a_name_that_the_agent_lacks_is_an_error_before_any_tool_runs(name, cure, is_async):
    shop = Shop(ScriptedModel(refund(5), "Done."), is_async=is_async, per_tool={name: "always"})
    with pytest.raises(InputError, match=cure):
        shop.start()
    assert shop.ran == []


def test_a_tool_that_other_middleware_hides_is_no_misspelling():
    @wrap_model_call
    def only_lookup(request, handler):
        return handler(request.override(tools=request.tools[1:]))

    model = ScriptedModel(call("lookup", order="A"), "Done.")
    shop = Shop(model, middleware=[only_lookup], per_tool=ALWAYS)
    shop.start()
    assert shop.looked_up == ["A"]


def test_tool_search_cannot_dispatch_past_the_guard(tool, paid):
    dispatch = call("call_tool", name="refund", arguments={"order": "A", "amount": 5})
    model = GuardedChatModel(ScriptedModel(call("tool_search", query="refund"), dispatch, "Done."))
    search = ToolSearchMiddleware(searchable_tools=["refund"], loading="dispatch")
    agent = create_agent(model, [tool], middleware=[search, GuardMiddleware(per_tool=ALWAYS)])
    with pytest.raises(InputError, match='loading="bind"'):
        agent.invoke({"messages": ASK})
    assert paid == []


def test_tool_search_that_binds_is_guarded(tool):
    model = GuardedChatModel(ScriptedModel(call("tool_search", query="refund"), refund(5)))
    middleware = [ToolSearchMiddleware(searchable_tools=["refund"], loading="bind")]
    middleware.append(GuardMiddleware(per_tool=ALWAYS))
    agent = create_agent(model, [tool], middleware=middleware, checkpointer=InMemorySaver())
    assert "always" in agent.invoke({"messages": ASK}, CONFIG)["__interrupt__"][0].value["reason"]


def parent_of(subagent, tool, **settings):
    def delegate(task: str) -> str:
        """Hand a task to a subagent."""
        return subagent.invoke({"messages": task})["messages"][-1].text

    model = GuardedChatModel(ScriptedModel(call("delegate", task="Refund A."), "Done."))
    middleware = [GuardMiddleware(per_tool=ALWAYS, **settings)]
    return create_agent(
        model, [tool, delegate], middleware=middleware, checkpointer=InMemorySaver()
    )


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_subagent_with_no_guard_cannot_call_its_parents_tool(
    provider, hosted, tool, paid, is_async
):
    provider.says = [Say(calls=[("refund", {"order": "A", "amount": 5})]), Say("Done.")]
    parent = parent_of(create_agent(hosted, [tool]), tool)
    with pytest.raises(InputError, match="Give every subagent a GuardMiddleware"):
        await parent.ainvoke({"messages": ASK}, CONFIG) if is_async else parent.invoke(
            {"messages": ASK}, CONFIG
        )
    assert paid == []


@pytest.mark.parametrize("kind", ["agent", "graph"])
def test_a_guarded_subagent_pauses_its_parent_and_then_runs(tool, kind):
    shop = Shop(ScriptedModel(refund(5), "Done."), kind, checkpointer=None, per_tool=ALWAYS)
    parent = parent_of(shop.graph, tool)
    assert "__interrupt__" in parent.invoke({"messages": ASK}, CONFIG)
    parent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), CONFIG)
    assert shop.ran == [("A", 5)]


def test_a_subagents_steps_are_recorded_under_the_call_that_ran_it(tool, lite):
    shop = Shop(ScriptedModel(refund(5), "Paid."), checkpointer=None, store=lite)
    parent_of(shop.graph, tool, store=lite).invoke({"messages": ASK}, CONFIG)
    assert Guard(store=lite).flush()
    stored = read_one(lite.database, CONFIG["configurable"]["thread_id"])
    conversation, places = stored.conversation, stored.places()
    assert [m["role"] for m in conversation.messages] == ["user", "assistant", "tool", "assistant"]
    assert sorted(places.values()) == [1, 1, 1, 3]
