"""Every integration tells its caller when a model that the guard decodes was cut off."""

from contextlib import ExitStack

import openai
import pytest

from agentguard import Guard, ScriptedModel
from agentguard.web import build_app
from agentguard_langgraph import GuardedChatModel
from testkit.agents import Shop
from testkit.provider import served
from testkit.shop import ASK, TOOLS

THOUGHT = "<think>The user wants a refund, so I should look the order up.</think>Done."
ANSWER = "Your refund is on its way to you, and should arrive soon."


@pytest.fixture
def client_of():
    with ExitStack() as servers:

        def client(text):
            guard = Guard(ScriptedModel(text), max_tokens=4, store=False)
            url = servers.enter_context(served(build_app(guard=guard, token="t")))
            return openai.OpenAI(base_url=url, api_key="t")

        yield client


@pytest.mark.parametrize("kind", ["agent", "graph"])
def test_an_agent_pauses_on_a_cut_thought(kind):
    assert "cut off" in str(Shop(ScriptedModel(THOUGHT), kind, max_tokens=4).start())


@pytest.mark.parametrize("tools", [[], TOOLS], ids=["no tools", "tools"])
def test_a_chat_model_reports_a_cut_thought(tools):
    model = GuardedChatModel(ScriptedModel(THOUGHT), max_tokens=4).bind_tools(tools)
    assert "cut off" in model.invoke(ASK).text


def test_a_chat_model_marks_a_cut_answer():
    model = GuardedChatModel(ScriptedModel(ANSWER), max_tokens=4).bind_tools(TOOLS)
    assert model.invoke(ASK).response_metadata["finish_reason"] == "length"


def test_a_streaming_chat_model_marks_a_cut_answer():
    model = GuardedChatModel(ScriptedModel(ANSWER), max_tokens=4).bind_tools(TOOLS)
    assert list(model.stream(ASK))[-1].response_metadata["finish_reason"] == "length"


def test_the_proxy_reports_a_cut_thought(client_of):
    reply = client_of(THOUGHT).chat.completions.create(model="m", messages=ASK, tools=TOOLS)
    assert "cut off" in reply.choices[0].message.content


def test_the_proxy_marks_a_cut_answer(client_of):
    reply = client_of(ANSWER).chat.completions.create(model="m", messages=ASK, tools=TOOLS)
    assert reply.choices[0].finish_reason == "length"


def test_the_proxy_marks_a_cut_response(client_of):
    assert client_of(ANSWER).responses.create(model="m", input="Refund.").status == "incomplete"
