"""LangChain's standard suites for chat models.

SmolLM2-135M cannot write a tool call, so here the tool tests get a scripted model.
`make test-servers` runs them all on SmolLM2-1.7B.
"""

import re

import pytest
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from agentguard import Guard, ScriptedModel
from agentguard_langgraph import GuardedChatModel


class Guarded:
    chat_model_class = GuardedChatModel

    @property
    def chat_model_params(self):
        return {"guard": self.guard}


def obliging(prompt):
    """Calls the tool that it is asked to, with the request's number or words as the values."""
    request = str(prompt.messages[-1]["content"])
    if not prompt.tools or prompt.messages[-1]["role"] == "tool":
        return "Hello."
    schemas = prompt.tools.schemas
    name = prompt.tool_choice if prompt.tool_choice in schemas else next(iter(schemas))
    number = int(re.search(r"\d+|$", request)[0] or 0)
    properties = schemas[name].get("properties", {}).items()
    values = {
        key: number if schema.get("type") == "integer" else request for key, schema in properties
    }
    return ScriptedModel.call(name, **values)


class TestUnit(Guarded, ChatModelUnitTests):
    guard = Guard(ScriptedModel(obliging))


class TestWithTools(Guarded, ChatModelIntegrationTests):
    guard = Guard(ScriptedModel(obliging))


class TestOnSmallModel(Guarded, ChatModelIntegrationTests):
    has_tool_calling = has_structured_output = has_tool_choice = False

    @pytest.fixture(autouse=True)
    def _guard(self, smol):
        self.guard = Guard(smol, k=3, alpha=0.2, max_tokens=12, seed=0)


@pytest.mark.servers
class TestOnLargeModel(Guarded, ChatModelIntegrationTests):
    @pytest.fixture(autouse=True)
    def _guard(self, large):
        # The suite expects every call to go through, however unsure.
        self.guard = Guard(large, k=4, alpha=None, max_tokens=96, seed=0, escalate_below=0)
