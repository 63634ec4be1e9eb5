"""Votes are warm or are marked cold, and a lost vote is counted, in both remote back ends."""

import pytest
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from starlette.responses import JSONResponse, Response

from agentguard._internal.flow import run
from agentguard.models import Prompt, Request
from agentguard.models.openai import OpenAIModel
from agentguard.models.remote import optional_params
from agentguard.wire import CODECS
from agentguard_langgraph.backend import LangChainModel
from testkit.provider import refunds
from testkit.shop import ASK, TOOLS


@pytest.fixture(params=["wrap", "extra_body", "binding"])
def model_with(request, provider):
    """Build a back end whose caller gave these settings, in one of the places for them."""
    provider.says = refunds(5)

    def build(**own):
        if request.param == "wrap":
            model = OpenAIModel("m", base_url=provider.url)
            return model.given(CODECS["chat"], {"messages": ASK, "tools": TOOLS, **own})
        chat = ChatOpenAI(model="m", base_url=provider.url, api_key="k", max_retries=0)
        if request.param == "binding":
            return LangChainModel(chat).given([HumanMessage("Go.")], TOOLS, {"extra_body": own})
        chat.extra_body = own
        return LangChainModel(chat).given([HumanMessage("Go.")], TOOLS, {})

    return build


def draw(model, **options):
    request = Request(Prompt.checked(ASK, TOOLS), **options)
    return run(model.sample(request)).samples, request.meter


def error(message, **fields):
    return JSONResponse({"error": {"message": message, **fields}}, 400)


@pytest.mark.parametrize(
    ("own", "sent"),
    [
        ({}, {"temperature": 1, "top_p": 1, "top_k": 40}),
        (
            {"temperature": 0, "top_p": 0.1, "top_k": 1},
            {"temperature": 0.7, "top_p": 1, "top_k": 40},
        ),
        ({"temperature": 1.2, "top_k": -1}, {"temperature": 1.2, "top_k": -1}),
        ({"min_p": 0.9}, {"min_p": 0}),
    ],
)
def test_a_vote_is_sent_warm(provider, model_with, own, sent):
    (sample,), _ = draw(model_with(**own))
    assert sent.items() <= provider.requests[0].items()
    assert not sample.cold


@pytest.mark.parametrize("own", [{}, {"temperature": 0}])
def test_the_agents_own_sample_keeps_its_settings_and_may_be_cold(provider, model_with, own):
    (sample,), _ = draw(model_with(**own), unguarded=True)
    assert provider.requests[0].get("temperature") == own.get("temperature")
    assert sample.cold


def test_votes_do_not_share_the_callers_seed(provider, model_with):
    model = model_with(seed=7)
    draw(model, first=1), draw(model, first=2)
    assert len({7, *(body["seed"] for body in provider.requests)}) == 3


def test_a_vote_that_kept_the_callers_cold_temperature_is_marked(provider, model_with):
    provider.faults = [error("temperature 0.7 is not supported")] * 2
    (sample,), _ = draw(model_with(temperature=0))
    assert (provider.requests[-1]["temperature"], sample.cold) == (0, True)


def test_a_model_with_a_fixed_temperature_is_warm(provider, model_with):
    provider.refuses = ("temperature", "top_p", "top_k")
    assert not draw(model_with())[0][0].cold


@pytest.mark.parametrize("name", ["temperature", "logprobs", "seed", "top_p"])
def test_one_passing_400_teaches_nothing(provider, model_with, name):
    model, provider.faults = model_with(), [error(f"Unsupported parameter: '{name}'")]
    draw(model), draw(model)
    assert all(name in body for body in provider.requests)


def test_a_rejected_parameter_is_tried_again_later(provider, model_with, monkeypatch):
    monkeypatch.setattr(optional_params, "MEMORY_SECONDS", 0)
    model, provider.refuses = model_with(), ("logprobs",)
    draw(model)
    provider.refuses = ()
    draw(model)
    assert provider.requests[-1]["logprobs"]


def test_a_400_that_names_nothing_is_tried_without_the_extras(provider, model_with):
    provider.faults = [error("Request contains an invalid argument.")]
    assert draw(model_with())[0]
    assert "logprobs" not in provider.requests[-1]


def test_a_malformed_sample_is_a_lost_vote_and_not_a_rejection(provider, model_with):
    provider.faults = [error("/temperature: expected number", code="tool_use_failed")]
    request = Request(Prompt.checked(ASK, TOOLS))
    with pytest.raises(Exception, match="expected number"):
        run(model_with().sample(request))
    assert (len(provider.requests), request.meter.failures) == (1, 1)


def test_every_sample_of_a_failed_request_is_counted(provider, model_with):
    provider.faults = [404] * 4
    request = Request(Prompt.checked(ASK, TOOLS), n=4)
    with pytest.raises(Exception, match="fault 404"):
        run(model_with().sample(request))
    assert request.meter.failures == 4


def test_copies_from_a_cache_are_counted(provider, model_with):
    provider.most_choices, provider.reply_id = 1, "chatcmpl-" + "x" * 29
    samples, meter = draw(model_with(), n=4)
    assert (len(samples), meter.failures) == (1, 3)


def test_an_error_after_streamed_words_is_not_sent_again(provider, model_with):
    words = '{"choices": [{"delta": {"role": "assistant", "content": "One"}}]}'
    failure = '{"error": {"code": 400, "message": "logprobs failed upstream"}}'
    provider.faults = [
        Response(f"data: {words}\n\ndata: {failure}\n\n", media_type="text/event-stream")
    ]
    with pytest.raises(Exception, match="failed upstream"):
        draw(model_with(), stream=True)
    assert len(provider.requests) == 1


def test_one_short_reply_does_not_turn_n_off(provider):
    provider.says, provider.most_choices = refunds(5), 1
    model = OpenAIModel("m", base_url=provider.url)
    draw(model, n=2)
    provider.most_choices = 128
    assert draw(model, n=5)[1].requests == 1
