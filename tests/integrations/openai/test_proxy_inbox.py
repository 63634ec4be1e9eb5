"""A proxy that has a store and no `hold`: it queues an escalation, and answers at once."""

import openai
import pytest
from fastapi import FastAPI

from agentguard import Guard, ReviewQueue
from agentguard.models.openai import OpenAIModel
from agentguard.reviews import requests
from agentguard_openai.proxy import routes
from testkit.provider import refunds, served
from testkit.shop import tool

TOOLS = [tool("refund", ["amount"], order="string", amount="integer")]


@pytest.fixture
def ask(provider, lite, monkeypatch):
    monkeypatch.setattr(requests, "_GLANCE_SECONDS", 60)  # A busy machine's store is slow.
    provider.says, app = refunds(5, 6, 7, 8, 9, 5), FastAPI()
    app.include_router(routes(Guard(OpenAIModel("m", base_url=provider.url), store=lite, k=5)))
    with served(app) as url, openai.OpenAI(base_url=url, api_key="key") as client:

        def ask(conversation="c1"):
            reply = client.chat.completions.create(
                model="m",
                messages=[{"role": "user", "content": "Refund me."}],
                tools=TOOLS,
                extra_headers={"x-agentguard-conversation": conversation} if conversation else {},
            )
            return reply.choices[0].message

        yield ask


@pytest.mark.parametrize("conversation", ["c1", None])
def test_the_caller_gets_the_notice_and_the_item_waits(ask, lite, conversation):
    answer = ask(conversation)
    (item,) = ReviewQueue(lite).pending()
    assert not answer.tool_calls
    assert f"Reference {item.id}" in answer.content


def test_a_retry_before_the_verdict_joins_the_item(ask, lite, provider):
    notice, sent = ask().content, len(provider.requests)
    assert (ask().content, len(provider.requests)) == (notice, sent)
    assert len(ReviewQueue(lite).pending()) == 1


def test_a_retry_collects_the_verdict_once(ask, lite):
    ask()
    queue = ReviewQueue(lite)
    queue.decide(queue.pending()[0].id, "edit", arguments=[{"amount": 2}], reviewer="r")
    assert [call.function.arguments for call in ask().tool_calls] == ['{"amount": 2}']
    assert not ask().tool_calls


def test_a_rejected_call_stays_withheld(ask, lite):
    ask()
    queue = ReviewQueue(lite)
    queue.decide(queue.pending()[0].id, "reject", reviewer="r")
    assert "A reviewer rejected it." in ask().content
    assert not ask().tool_calls


def test_an_item_without_an_id_holds_up_no_other_user(ask):
    ask(None)
    assert ask(None).tool_calls
