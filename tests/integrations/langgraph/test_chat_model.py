import openai
import pytest
from langchain_openai import ChatOpenAI

from agentguard import InputError
from agentguard_langgraph import GuardedChatModel


@pytest.mark.parametrize("max_retries", [0, 3])
def test_max_retries_reaches_the_sdk(provider, max_retries):
    provider.faults = [500] * 9
    model = GuardedChatModel("openai:m", base_url=provider.url, k=1, max_retries=max_retries)
    with pytest.raises(openai.InternalServerError):
        model.invoke("Hello.")
    assert len(provider.requests) == 1 + max_retries


def test_max_retries_is_an_error_for_a_model_that_keeps_its_own(provider):
    inner = ChatOpenAI(model="m", base_url=provider.url, api_key="k")
    with pytest.raises(InputError, match="set max_retries on that model"):
        GuardedChatModel(inner, max_retries=0)
