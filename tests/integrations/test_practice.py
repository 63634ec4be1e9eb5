"""What the practice model does beyond the manual's examples, which tests/test_docs.py runs."""

import json

import pytest
from anthropic import Anthropic
from openai import OpenAI

from agentguard_openai import practice
from testkit.provider import served

REFUND = {"name": "refund", "parameters": {"type": "object"}}


@pytest.fixture(scope="module")
def url():
    with served(practice.build_app()) as address:
        yield address


def answer(url, request):
    completion = OpenAI(base_url=url, api_key="any").chat.completions.create(
        model="any",
        messages=[{"role": "user", "content": request}],
        tools=[{"type": "function", "function": REFUND}],
    )
    return completion.choices[0].message


def test_another_request_gets_an_example_of_what_it_understands(url):
    assert "Refund 20 dollars on order A17." in answer(url, "What is the weather?").content


def test_each_sample_guesses_another_amount(url):
    calls = [answer(url, "Refund some of order A1.").tool_calls[0] for _ in range(5)]
    assert len({json.loads(call.function.arguments)["amount"] for call in calls}) == 5


def test_it_speaks_anthropics_api(url):
    message = Anthropic(base_url=url.removesuffix("/v1"), api_key="any").messages.create(
        model="any",
        max_tokens=100,
        messages=[{"role": "user", "content": "Refund 7 dollars on order A1."}],
        tools=[{"name": "refund", "input_schema": {"type": "object"}}],
    )
    assert message.content[-1].input == {"order": "A1", "amount": 7}
