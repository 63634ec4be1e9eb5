"""Claude caches only what a request marks, so the judge's system message is marked."""

import asyncio
from contextlib import suppress

import pytest
from langchain_anthropic import ChatAnthropic
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from agentguard import Action, ModelError, ToolCall
from agentguard._internal.flow import arun
from agentguard.messages import Toolbox
from agentguard.models import Meter, load_model
from agentguard.risk.judge import judge
from agentguard.risk.signals import Case
from agentguard_pydantic_ai.convert import to_backend
from testkit.shop import ASK, TOOLS
from testkit.strict_providers import Claude


def through_pydantic_ai(url):
    model = AnthropicModel("m", provider=AnthropicProvider(base_url=url, api_key="k"))
    return to_backend({}, model, [], None, ModelRequestParameters()).without_request()


@pytest.mark.parametrize(
    "model_at",
    [
        lambda url: load_model("anthropic:m", url),
        lambda url: load_model(ChatAnthropic(model="m", base_url=url, api_key="k")),
        through_pydantic_ai,
    ],
    ids=["sdk", "langchain", "pydantic-ai"],
)
def test_the_judges_system_message_is_cached(strict, model_at):
    claude = strict(Claude)
    action = Action(tool_calls=[ToolCall(name="refund", arguments={"order": "A", "amount": 5})])

    async def ask():
        with suppress(ModelError):  # The mock's answer is no verdict.
            await arun(judge(model_at(claude.url), Case(ASK, Toolbox(TOOLS), action, [0]), Meter()))

    asyncio.run(ask())
    assert claude.requests[-1]["system"][-1]["cache_control"]["type"] == "ephemeral"
