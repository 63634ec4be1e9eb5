"""A tool that the provider runs must not run once for each sample."""

import openai
import pytest
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI

from agentguard import Guard, InputError
from agentguard.models.openai import OpenAIModel
from agentguard.models.remote import check_request, provider_tools_of
from agentguard_langgraph.backend import LangChainModel
from testkit.provider import Say
from testkit.shop import ASK, TOOLS

CODE = {"type": "code_interpreter", "container": "c"}
APPROVAL = {"type": "mcp_approval_response", "approve": True, "approval_request_id": "r"}


@pytest.mark.parametrize(
    ("tool", "effect"),
    [
        (TOOLS[0], "none"),
        ({"name": "refund", "input_schema": {}}, "none"),
        ({"title": "Receipt", "type": "object"}, "none"),
        ({"type": "bash_20250124", "name": "bash"}, "none"),
        ({"type": "shell", "environment": {"type": "local"}}, "none"),
        ({"functionDeclarations": [], "codeExecution": None}, "none"),
        ({"toolSpec": {"name": "refund"}}, "none"),
        ({"type": "web_search_preview_2025_03_11"}, "read"),
        ({"type": "web_search_20250305", "name": "web_search"}, "read"),
        ({"type": "mcp", "require_approval": "always"}, "read"),
        ({"google_search": {}}, "read"),
        ("nova_grounding", "read"),
        (CODE, "write"),
        ({"type": "shell", "environment": {"type": "container_auto"}}, "write"),
        ({"type": "code_execution_20250825", "name": "code_execution"}, "write"),
        ({"google_search": {}, "code_execution": {}}, "write"),
        ({"systemTool": {"name": "nova_code_interpreter"}}, "write"),
        ({"type": "teleport"}, "write"),
    ],
)
def test_tools_are_classed_in_every_providers_form(tool, effect):
    assert provider_tools_of({"tools": [tool]}) == effect


def test_an_approved_mcp_call_is_a_write_until_it_has_run():
    ran = {"type": "mcp_call", "approval_request_id": "r"}
    inputs = [APPROVAL], [APPROVAL, ran], [APPROVAL | {"approve": False}]
    assert [provider_tools_of({"input": items}) for items in inputs] == ["write", "none", "none"]


@pytest.mark.parametrize(
    "body",
    [
        {"tools": [{"type": "mcp", "require_approval": "never"}]},
        {"tools": [{"type": "mcp", "require_approval": {"never": {"tool_names": ["pay"]}}}]},
        {"tools": [{"type": "mcp_toolset"}]},
        {"tools": [{"type": "mcp_server"}]},
        {"tools": [{"mcpServers": [{}]}]},
        {"mcp_servers": [{}]},
    ],
)
def test_mcp_without_approval_is_refused(body):
    with pytest.raises(InputError, match="call the server from your agent"):
        check_request(body)


@pytest.fixture
def chat(provider):
    return ChatOpenAI(model="m", base_url=provider.url, api_key="k", use_responses_api=True)


def test_a_write_is_sent_once_and_unchanged(provider, chat):
    provider.says = [Say("Done.")]
    own = OpenAIModel("m", base_url=provider.url, api="responses", body={"tools": [CODE]})
    for model in (own, chat.bind_tools([CODE])):
        Guard(model, policy="soft-sc", k=5).decide(ASK)
    assert [body.keys() - {"stream"} for body in provider.requests] == [
        {"model", "input", "tools"}
    ] * 2


def test_a_write_is_not_retried(provider):
    provider.says, provider.faults = [Say("Done.")], [500]
    with pytest.raises(openai.InternalServerError):
        Guard(OpenAIModel("m", base_url=provider.url, body={"tools": [CODE]})).decide(ASK)


def test_an_approval_in_a_langchain_message_is_a_write(chat):
    model = LangChainModel(chat).given([HumanMessage([APPROVAL])], [], {})
    assert model.capabilities.provider_tools == "write"


def test_mcp_servers_in_a_langchain_models_settings_are_refused(chat):
    chat.extra_body = {"mcp_servers": [{"name": "bank"}]}
    with pytest.raises(InputError, match="MCP"):
        Guard(chat).decide(ASK)
