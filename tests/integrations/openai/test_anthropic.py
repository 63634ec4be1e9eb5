"""The ways of calling an Anthropic client, wrapped and through the proxy."""

import anthropic
import httpx2
import pytest
from starlette.responses import JSONResponse

from agentguard import Guard, InputError
from agentguard.web import build_app
from agentguard_openai import EscalationError, decision_of, wrap
from testkit.provider import served
from testkit.shop import ASK, TOOLS
from testkit.strict_providers import DONE, Claude

REFUND = {"name": "refund", "input_schema": TOOLS[0]["function"]["parameters"]}
REQUEST = {"model": "m", "max_tokens": 99, "messages": ASK, "tools": [REFUND]}
ALWAYS = {"k": 1, "per_tool": {"refund": "always"}}


@pytest.fixture
def claude(strict):
    return strict(Claude)


@pytest.fixture
def plain(claude):
    return anthropic.Anthropic(base_url=claude.url, api_key="k")


@anthropic.beta_tool
def refund(order: str, amount: int) -> str:
    """Refund an order."""
    return "ok"


@pytest.mark.parametrize(
    "call",
    [
        lambda c: c.messages.create(**REQUEST),
        lambda c: c.messages.parse(**REQUEST),
        lambda c: c.messages.stream(**REQUEST).__enter__(),
        lambda c: c.messages.with_raw_response.create(**REQUEST),
        lambda c: c.beta.messages.create(**REQUEST),
        lambda c: c.with_options(http_client=httpx2.Client()).messages.create(**REQUEST),
        lambda c: c.beta.messages.tool_runner(**REQUEST | {"tools": [refund]}).until_done(),
    ],
)
def test_every_way_of_calling_is_guarded(plain, call):
    with pytest.raises(EscalationError):
        call(wrap(plain, **ALWAYS))


def test_the_tool_runner_finishes_after_an_approval(claude, plain):
    client = wrap(plain, on_escalate=lambda _: True, **ALWAYS)
    answer = client.beta.messages.tool_runner(**REQUEST | {"tools": [refund]}).until_done()
    assert (answer.content[-1].text, claude.history) == (DONE, [("A", 1), ("B", 1)])


async def test_an_async_client_streams_and_ends_with_the_decision(claude):
    client = wrap(anthropic.AsyncAnthropic(base_url=claude.url, api_key="k"), escalate_below=0, k=2)
    events = [event async for event in await client.messages.create(**REQUEST, stream=True)]
    assert decision_of(events[-1]).usage.samples == 2


def test_a_raw_response_can_be_parsed(plain):
    raw = wrap(plain, k=1, escalate_below=0).messages.with_raw_response.create(**REQUEST)
    assert raw.parse().stop_reason == "tool_use"


def test_every_sample_has_the_callers_cache_marks_and_betas(claude, plain):
    system = [{"type": "text", "text": "Be kind.", "cache_control": {"type": "ephemeral"}}]
    client = wrap(plain, k=2, escalate_below=0)
    client.beta.messages.create(**REQUEST, system=system, betas=["some-beta"])
    assert [body["system"] for body in claude.requests] == [system] * 2
    assert [headers["anthropic-beta"] for headers in claude.headers] == ["some-beta"] * 2


def test_the_guards_own_requests_turn_caching_on(claude):
    Guard(claude.model, base_url=claude.url, k=1).decide(ASK, TOOLS)
    assert claude.requests[0]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda c: c.beta.messages.create(**REQUEST, thread={"type": "create"}), "drop thread"),
        (lambda c: c.beta.messages.create(**REQUEST, mcp_servers=[{"name": "bank"}]), "MCP"),
        (
            lambda c: c.messages.batches.create(requests=[{"custom_id": "a", "params": REQUEST}]),
            "batch",
        ),
    ],
)
def test_what_cannot_be_guarded_is_refused_before_it_is_sent(claude, plain, call, words):
    with pytest.raises(InputError, match=words):
        call(wrap(plain))
    assert claude.requests == []


def test_a_failure_is_retried_only_as_often_as_the_client_says(provider):
    provider.faults = [529] * 9
    client = wrap(anthropic.Anthropic(base_url=provider.url, api_key="k", max_retries=1))
    with pytest.raises(anthropic.APIStatusError):
        client.messages.create(**REQUEST)
    assert len(provider.requests) == 2


def test_the_proxy_passes_on_the_model_and_betas_but_not_its_token(claude):
    guard = Guard("anthropic:*", base_url=claude.url, k=1)
    with served(build_app(guard, "token")) as url:
        client = anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="token")
        client.beta.messages.create(**REQUEST | {"model": "claude-x"}, betas=["some-beta"])
    assert (claude.requests[0]["model"], claude.headers[0]["anthropic-beta"]) == (
        "claude-x",
        "some-beta",
    )
    assert "token" not in claude.headers[0].values()


def test_the_proxy_checks_the_key_and_passes_on_errors(provider):
    error = {"type": "error", "error": {"type": "billing_error", "message": "Pay first."}}
    provider.faults = [JSONResponse(error, 402)]
    with served(build_app(Guard("anthropic:m", base_url=provider.url), "token")) as url:
        client = anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="wrong")
        with pytest.raises(anthropic.AuthenticationError):
            client.messages.create(**REQUEST)
        with pytest.raises(anthropic.APIStatusError) as raised:
            client.copy(api_key="token").messages.create(**REQUEST)
    assert (raised.value.status_code, raised.value.body) == (402, error)


def count_through_the_proxy(guard):
    with served(build_app(guard, "token")) as url:
        client = anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="token")
        return client.messages.count_tokens(model="claude-x", messages=ASK).input_tokens


def test_the_proxy_has_the_provider_count_tokens(provider):
    provider.faults = [JSONResponse({"input_tokens": 14})]
    address = provider.url.removesuffix("/v1")
    assert count_through_the_proxy(Guard("anthropic:*", base_url=address)) == 14
    assert provider.headers[0]["url"] == f"{address}/v1/messages/count_tokens"
    assert provider.requests == [{"model": "claude-x", "messages": ASK}]


def test_the_proxy_makes_up_no_count_for_another_providers_model(provider):
    with pytest.raises(anthropic.BadRequestError, match="needs an anthropic: model"):
        count_through_the_proxy(Guard("openai:m", base_url=provider.url))
