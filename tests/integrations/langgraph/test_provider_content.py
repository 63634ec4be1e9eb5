"""What providers put in a LangChain message must survive the guard."""

import json

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI

from agentguard import Guard, ToolCall
from agentguard_langgraph.convert import dump_message, load_message, with_calls
from agentguard_langgraph.samples import read_message
from testkit.agents import Shop
from testkit.shop import ASK, TOOLS
from testkit.strict_providers import DONE, Claude, Gateway


@pytest.mark.parametrize("is_async", [False, True])
def test_a_stream_may_end_without_a_finish_reason(strict, is_async):
    mock = strict(Gateway)
    model = ChatOpenAI(model="m", base_url=mock.url, api_key="k")
    agent = Shop(model, is_async=is_async, per_tool={"refund": "never"}, k=1)
    agent.stream({"messages": ASK}, "messages")
    assert (len(agent.ran), agent.messages[-1].text) == (2, DONE)


def test_a_temperature_that_the_client_library_refuses_is_dropped(strict):
    mock = strict(Claude)
    model = ChatAnthropic(model="claude-sonnet-5-5", base_url=mock.url, api_key="k")
    assert Guard(model, policy="greedy").decide(ASK).action.text == DONE


def test_thinking_goes_back_through_a_chat_message(strict):
    mock = strict(Claude)
    guard = Guard(ChatAnthropic(model="m", base_url=mock.url, api_key="k"), k=1)
    action = guard.decide(ASK, TOOLS).action
    action.tool_calls[0].arguments["amount"] = 99
    results = [{"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in action.tool_calls]
    guard.decide([*ASK, action.to_message(), *results], TOOLS)
    assert mock.history == [("A", 99), ("B", 1)]


@pytest.mark.parametrize(
    "message",
    [
        AIMessage("", additional_kwargs={"refusal": "No."}),
        AIMessage([{"type": "refusal", "refusal": "No."}]),
        AIMessage("No.", response_metadata={"stop_reason": "refusal"}),
    ],
)
def test_a_refusal_is_marked_and_keeps_its_words(message):
    sample = read_message(message)
    assert (sample.refused, sample.action.text) == (True, "No.")


def test_binary_reasoning_survives_json():
    message = AIMessage([{"type": "reasoning_content", "redacted_content": b"\x12\xff"}])
    assert load_message(json.loads(json.dumps(dump_message(message)))) == message


def test_an_edited_custom_call_keeps_its_input_as_text():
    block = {"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "DROP t"}
    message = AIMessage(
        [block], tool_calls=[{"id": "c", "name": "sql", "args": {"__arg1": "DROP t"}}]
    )
    edit = ToolCall(name="sql", arguments={"__arg1": "SELECT 1"}, id="c")
    assert with_calls(message, [edit]).content == [block | {"input": "SELECT 1"}]
