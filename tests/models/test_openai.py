"""The OpenAI-compatible back end, against a local server with faults."""

import asyncio
import json
import threading

import httpx2
import openai
import pytest
from starlette.responses import JSONResponse, Response

from agentguard import Action, Budget, BudgetError, Guard, InputError, ModelError, ToolCall
from agentguard._internal.flow import MAX_CONCURRENT, run
from agentguard.models import Prompt, meter, quirks
from agentguard.models.openai import OpenAIModel
from testkit.provider import Say, refunds
from testkit.shop import ASK, TOOLS


def guard(provider, kind="openai", **settings):
    return Guard(f"{kind}:m", base_url=provider.url, **{"k": 5, "policy": "soft-sc"} | settings)


@pytest.fixture(params=["sync", "async"])
def decide(request):
    def decide(guard, messages=ASK, tools=TOOLS):
        if request.param == "sync":
            return guard.decide(messages, tools)
        return asyncio.run(guard.adecide(messages, tools))

    return decide


def test_one_request_where_n_works_and_usage_is_counted_once(provider, decide):
    provider.says = refunds(5, 6, 5, 5, 5)
    decision = decide(guard(provider))
    assert (decision.basis, decision.confidence, decision.tree) == ("votes", 4 / 6, None)
    assert decision.argument_confidence == [{"order": 5 / 6, "amount": 4 / 6}]
    assert (decision.usage.requests, decision.usage.tokens) == (1, provider.billed)


@pytest.mark.parametrize(
    ("quirk", "first", "later"),
    [({"most_choices": 1}, 5, 5), ({"most_choices": 2}, 3, 3), ({"refuses": ("n",)}, 7, 5)],
)
def test_ignored_capped_or_refused_n_is_topped_up_and_remembered(
    provider, decide, quirk, first, later
):
    vars(provider).update(quirk, says=refunds(5), latency=0.05)
    guarded = guard(provider)
    assert (decide(guarded).usage.requests, len(provider.requests)) == (first, first)
    provider.requests.clear()
    provider.billed = 0
    decision = decide(guarded)
    assert (decision.usage.samples, decision.usage.tokens) == (5, provider.billed)
    assert len({body["seed"] for body in provider.requests}) == len(provider.requests) == later
    assert provider.most_active > 1


def test_refused_parameters_are_dropped_once(provider, decide):
    provider.says, provider.refuses = refunds(5), ("logprobs", "temperature", "seed", "max_tokens")
    guarded = guard(provider, max_tokens=50)
    decide(guarded)
    assert decide(guarded).usage.requests == 1
    assert provider.requests[-1].keys() == {
        "model",
        "messages",
        "tools",
        "n",
        "top_p",
        "top_k",
        "max_completion_tokens",
    }


def test_an_unrelated_400_surfaces_and_teaches_nothing(provider, decide):
    complaint = {"error": {"message": "Invalid schema for the property 'temperature'"}}
    provider.says, provider.faults = refunds(5), [JSONResponse(complaint, 400)] * 4
    guarded = guard(provider)
    with pytest.raises(openai.BadRequestError, match="Invalid schema"):
        decide(guarded)
    decide(guarded)
    assert provider.requests[-1]["temperature"] == 0.7


@pytest.mark.parametrize(
    ("status", "error"), [(429, openai.RateLimitError), (500, openai.InternalServerError)]
)
def test_the_sdk_retries_and_then_its_own_error_surfaces(provider, decide, status, error):
    provider.says, provider.faults = refunds(5), [status] * 5
    with pytest.raises(error):
        decide(guard(provider))
    assert decide(guard(provider)).usage.samples == 5


def test_a_step_goes_on_with_the_samples_that_survive(provider, decide):
    provider.says, provider.faults = refunds(5), [404, None, 404, None, 404]
    assert decide(guard(provider, "openai-responses")).confidence == 2 / 6
    provider.faults = [404] * 4
    lone = decide(guard(provider, "openai-responses"))
    assert (lone.confidence, lone.escalate) == (None, True)


def test_a_time_out_is_the_providers_own(provider):
    provider.faults = ["hang"]
    client = openai.OpenAI(base_url=provider.url, api_key="k", timeout=0.2, max_retries=0)
    with pytest.raises(openai.APITimeoutError):
        Guard(OpenAIModel("m", client=client)).decide(ASK)


def test_a_time_budget_leaves_stragglers_behind(provider, decide):
    provider.says, provider.faults = refunds(5), ["hang", "hang"]
    assert decide(guard(provider, "openai-responses", budget=Budget(seconds=2))).usage.samples == 3
    provider.faults = ["hang"] * 9
    with pytest.raises(BudgetError):
        decide(guard(provider, budget=Budget(seconds=0.2)))


@pytest.mark.parametrize("budget", [Budget(requests=3), Budget(tokens=350)])
def test_request_and_token_budgets(provider, decide, budget):
    provider.says, provider.most_choices = refunds(5), 1
    usage = decide(guard(provider, budget=budget, k=10)).usage
    assert (usage.samples, usage.requests, provider.billed) == (3, 3, 330)


def test_concurrency_is_bounded(provider, decide):
    provider.says, provider.latency = refunds(5), 0.1
    assert decide(guard(provider, "openai-responses", k=40)).usage.samples == 40
    assert provider.most_active <= MAX_CONCURRENT


async def test_cancelling_hangs_up_on_every_request(provider):
    provider.faults = ["hang"] * 5
    step = asyncio.create_task(guard(provider, "openai-responses").adecide(ASK))
    async with asyncio.timeout(20):
        while len(provider.requests) < 5:
            await asyncio.sleep(0.01)
        step.cancel()
        while provider.hung_up < 5:
            await asyncio.sleep(0.01)
    assert step.cancelled()


@pytest.mark.parametrize("kind", ["openai", "openai-responses"])
def test_logprobs_give_the_confidence_and_a_partial_tree(provider, kind):
    provider.says = [Say("go north", probability=0.9)]
    decision = guard(provider, kind).decide(ASK)
    assert (decision.basis, decision.confidence) == ("logprobs", pytest.approx(0.81))
    assert decision.tree.partial
    leaves = {leaf.text: leaf.probability for leaf in decision.tree.leaves}
    assert leaves == pytest.approx({"go north": 0.81, "other": 0.1, "goother": 0.09})


def test_an_answer_that_others_continue_is_not_sure(provider):
    provider.says = [Say("yes", probability=0.9), Say("yes but", probability=0.9)]
    confidences = {c.action.text: c.confidence for c in guard(provider).decide(ASK).candidates}
    assert confidences == pytest.approx({"yes": 0.09, "yes but": 0.81})


@pytest.mark.parametrize("probability", [None, 0], ids=["empty", "-9999"])
def test_placeholders_are_no_evidence(provider, probability):
    provider.says = [Say("yes", probability=probability)]
    decision = guard(provider).decide(ASK)
    assert (decision.basis, decision.confidence) == ("votes", 5 / 6)


def test_the_words_beside_a_call_do_not_vouch_for_it(provider):
    provider.says = [Say("I will refund order A amount 5.", refunds(5)[0].calls, probability=1)]
    assert guard(provider).decide(ASK, TOOLS).basis == "votes"


def test_copies_from_a_cache_are_one_sample(provider):
    provider.says, provider.most_choices, provider.reply_id = refunds(5), 1, "chatcmpl-" + "x" * 29
    decision = guard(provider).decide(ASK, TOOLS)
    assert (decision.confidence, decision.escalate) == (None, True)


def test_probabilities_that_follow_the_temperature_are_not_used(provider):
    entry = {"token": "yes", "logprob": 0.0}
    choice = {"message": {"content": "yes"}, "logprobs": {"content": [entry]}, "matched_stop": 2}
    provider.faults = [JSONResponse({"choices": [choice]})] * 2
    assert guard(provider, k=1).decide(ASK).confidence is None
    assert guard(provider, k=1, temperature=1).decide(ASK).confidence == 1


@pytest.mark.parametrize("kind", ["openai", "openai-responses"])
@pytest.mark.parametrize(
    "say", [Say(calls=[("refund", '{"order": ')]), Say(calls=refunds(5)[0].calls, finish="length")]
)
def test_broken_calls_escalate(provider, kind, say):
    provider.says = [say]
    decision = guard(provider, kind).decide(ASK, TOOLS)
    assert (decision.escalate, decision.confidence) == (True, 0)


def test_history_is_translated_for_responses(provider):
    provider.says = [Say("done")]
    called = Action(tool_calls=[ToolCall(name="lookup", arguments={"order": "A"}, id="c1")])
    history = [*ASK, called.to_message(), {"role": "tool", "tool_call_id": "c1", "content": "paid"}]
    guard(provider, "openai-responses", k=1).decide(history, TOOLS)
    assert provider.requests[0]["input"][1:] == [
        {"type": "function_call", "call_id": "c1", "name": "lookup", "arguments": '{"order": "A"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "paid"},
    ]


def test_known_quirks_are_found_by_host_or_port():
    assert "logprobs" in quirks.provider_at("https://api.groq.com/openai/v1").rejects
    assert quirks.provider_at("http://localhost:11434/v1").rejects == ("n",)


def test_an_empty_answer_and_a_missing_key_are_clear(provider, monkeypatch):
    provider.faults = [JSONResponse({"choices": []})]
    with pytest.raises(ModelError, match="no samples"):
        guard(provider).decide(ASK)
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match="set OPENAI_API_KEY"):
        Guard("openai:m")


def test_the_key_is_in_no_decision_or_repr(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    provider.says = refunds(5)
    guarded = guard(provider)
    assert "sk-secret" not in json.dumps(guarded.decide(ASK, TOOLS).model_dump()) + repr(guarded)
    assert provider.headers[0]["authorization"] == "Bearer sk-secret"


def test_several_certain_answers_are_no_evidence(provider):
    provider.says = [Say(text, probability=1) for text in "abcde"]
    decision = guard(provider).decide(ASK)
    assert (decision.basis, decision.escalate) == ("votes", True)


@pytest.mark.parametrize("body", ["<html>", '{"choices": [{"mess'])
def test_an_answer_that_is_not_json_is_a_model_error(provider, decide, body):
    provider.faults = [Response(body, media_type="application/json")]
    with pytest.raises(ModelError, match="not JSON"):
        decide(guard(provider))


def test_an_event_that_is_not_json_is_a_model_error(provider):
    provider.faults = [Response("data: <html>\n\n", media_type="text/event-stream")]
    step = guard(provider, policy="auto").step(Prompt.checked(ASK, TOOLS), stream=True)
    with pytest.raises(ModelError, match="not JSON"):
        run(step)


@pytest.mark.parametrize("policy", ["auto", "soft-sc"])
def test_a_hung_vote_does_not_hold_the_step(provider, decide, policy, monkeypatch):
    monkeypatch.setattr(meter, "LEAST_PATIENCE", 1)
    provider.says, provider.faults = refunds(5), [None, "hang"]
    decision = decide(guard(provider, "openai-responses", policy=policy, k=3))
    assert (decision.usage.samples, len(provider.requests)) == (2, 3)


async def test_a_sync_client_serves_many_async_steps_at_once(provider):
    provider.says = [Say("Hello.")]
    # No request is sent until all forty are under way.
    everyone = threading.Barrier(40, timeout=60)
    http = httpx2.Client(event_hooks={"request": [lambda _: everyone.wait()]})
    client = openai.OpenAI(base_url=provider.url, api_key="k", max_retries=0, http_client=http)
    guarded = Guard(OpenAIModel("m", client=client))
    decisions = await asyncio.gather(*(guarded.adecide(ASK, TOOLS) for _ in range(40)))
    assert [decision.action.text for decision in decisions] == ["Hello."] * 40
