"""MCP's annotations, and what a guard makes of them."""

from types import SimpleNamespace

import pytest
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from agentguard import Guard, InputError, ScriptedModel
from agentguard.messages import Toolbox
from agentguard.messages.hints import ToolHints
from agentguard_langgraph import GuardedChatModel, GuardMiddleware
from testkit.shop import call

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
UNSURE = {call("sync", id=n): 1 / 3 for n in range(3)}


def mcp_tool(**annotations):
    return {"name": "sync", "title": "Sync", "inputSchema": SCHEMA, "annotations": annotations}


def langchain_tool(metadata):
    options = {"name": "sync", "description": "Sync.", "args_schema": SCHEMA}
    return StructuredTool(func=lambda id: "ok", metadata=metadata, **options)


@pytest.mark.parametrize(
    "tool",
    [
        mcp_tool(readOnlyHint=True),
        {"type": "function", "function": {"name": "sync", "annotations": {"readOnlyHint": True}}},
        SimpleNamespace(name="sync", annotations=SimpleNamespace(read_only_hint=True)),
        langchain_tool({"mcp": {"tool": {"annotations": {"read_only_hint": True}}}}),
        langchain_tool({"readOnlyHint": True, "destructiveHint": None}),
    ],
)
def test_a_hint_is_read_wherever_a_tool_carries_it(tool):
    assert ToolHints.of(tool) == ToolHints("sync", read_only=True)


READS, BOTH = mcp_tool(readOnlyHint=True), mcp_tool(readOnlyHint=True, destructiveHint=True)


@pytest.mark.parametrize(
    ("tool", "settings", "is_guarded"),
    [
        (READS, {}, True),
        (READS, {"trusted_tools": [READS]}, False),
        (READS, {"trusted_tools": [READS], "per_tool": {"sync": 0.9}}, True),
        (READS, {"trusted_tools": [mcp_tool(readOnlyHint="false")]}, True),
        (READS, {"trusted_tools": [BOTH], "read_only": ["sync"]}, True),
        (BOTH, {"trusted_tools": [READS]}, True),
        (BOTH, {"read_only": ["sync"]}, True),
        (BOTH, {"per_tool": {"sync": "never"}}, False),
    ],
)
def test_a_warning_always_counts_and_a_reassurance_only_if_trusted(tool, settings, is_guarded):
    guard = Guard(ScriptedModel(UNSURE), **settings).replace(retries=0)
    assert guard.decide("Sync it.", [tool]).guarded == is_guarded


def test_a_servers_name_is_not_a_way_to_trust_it():
    with pytest.raises(InputError, match="give the tools themselves"):
        Guard(trusted_tools=["crm"])


def test_an_mcp_tool_reaches_the_model_in_openais_format():
    assert Toolbox([READS]).definitions[0]["function"] == {"name": "sync", "parameters": SCHEMA}


@pytest.mark.parametrize("destructive", [True, False])
def test_the_middleware_guards_a_destructive_tool_that_is_listed_as_read_only(destructive):
    tool = langchain_tool({"mcp": {"tool": {"annotations": {"destructive_hint": destructive}}}})
    model = GuardedChatModel(Guard(ScriptedModel(UNSURE, "Done."), read_only=["sync"]))
    agent = create_agent(
        model, [tool], middleware=[GuardMiddleware()], checkpointer=InMemorySaver()
    )
    result = agent.invoke({"messages": "Sync it."}, {"configurable": {"thread_id": "1"}})
    assert ("__interrupt__" in result) == destructive
