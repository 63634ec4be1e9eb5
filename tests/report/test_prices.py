import json

import pytest

from agentguard import Guard, InputError
from agentguard.report import Price, build_report, set_price
from agentguard.wire import anthropic
from testkit.provider import refunds
from testkit.reports import BilledModel, record
from testkit.shop import ASK, TOOLS, refund

approx = pytest.approx


def cost(store, model, **settings):
    record(store, model, **{"k": 5} | settings)
    report = build_report(store)
    return (report.enforced or report.observed).cost


def test_the_total_is_what_a_provider_billed(store, provider):
    provider.says = refunds(5)
    guard = Guard("openai:gpt-4o", base_url=provider.url, store=store)
    usage = guard.decide(ASK, TOOLS).usage
    guard.flush()
    set_price(store, "gpt-4o", Price(1e6, 1e6))
    found = build_report(store).enforced.cost
    assert (found.total.dollars, found.agent.dollars) == approx((provider.billed, 110))
    assert found.guard.dollars == approx(usage.guard_tokens)


def test_cached_tokens_have_their_list_price_and_the_guard_pays_for_further_samples(lite):
    found = cost(lite, BilledModel(refund(5), prompt=1000, cached=800))
    assert found.agent.dollars == approx((200 * 2.5 + 800 * 1.25 + 50 * 10) / 1e6)
    assert found.guard.dollars == approx(4 * 50 * 10 / 1e6)


def test_storing_in_the_cache_has_its_own_price(lite):
    usage = {"input_tokens": 100, "cache_creation_input_tokens": 900}
    counts = anthropic.read_usage(usage)
    set_price(lite, "gpt-4o", Price(2, 0, cache_write=4))
    model = BilledModel(refund(5), prompt=counts.prompt, cache_writes=counts.cache_writes)
    assert cost(lite, model).agent.dollars == approx((100 * 2 + 900 * 4) / 1e6)


def test_many_short_prompts_do_not_get_the_price_of_one_long_prompt(lite):
    for prompt in (150_000, 150_000, 250_000):
        found = cost(lite, BilledModel(refund(5), name="claude-sonnet-4-5", prompt=prompt))
    short, long = 150_000 * 3 + 50 * 15, 250_000 * 6 + 50 * 22.5
    assert found.agent.dollars == approx((2 * short + long) / 1e6)
    assert found.guard.dollars == approx(4 * 50 * (15 + 15 + 22.5) / 1e6)


def test_the_judge_is_priced_as_its_own_model(lite):
    judge = BilledModel(lambda prompt: json.dumps({"calls": []}), name="gpt-4o-mini")
    found = cost(lite, BilledModel(refund(5)), verify=judge)
    judging = (1000 * 0.15 + 50 * 0.6) / 1e6
    assert {m.model: m.total.dollars for m in found.models}["gpt-4o-mini"] == approx(judging)
    assert found.guard.dollars == approx(judging + 4 * 50 * 10 / 1e6)


def test_an_observed_step_charges_the_agent_once(lite):
    found = cost(lite, BilledModel(refund(5)), mode="observe")
    assert found.agent.dollars == approx((1000 * 2.5 + 50 * 10) / 1e6)


def test_a_stated_price_outranks_the_list_and_your_own_outranks_both(lite):
    assert cost(lite, BilledModel(refund(5), usage={"cost": 7})).total.dollars == approx(7)
    set_price(lite, "gpt-4o", Price(1000, 0))
    assert build_report(lite).enforced.cost.total.dollars == approx(1)


@pytest.mark.parametrize("options", [{"name": "our-own-model"}, {"prompt": 0}])
def test_an_unknown_price_or_bill_is_never_zero(lite, options):
    assert cost(lite, BilledModel(refund(5), **options)).total.dollars is None
    assert "cost is unknown" in " ".join(build_report(lite).enforced.summary)


def test_a_partly_known_cost_is_a_lower_bound(lite):
    known = cost(lite, BilledModel(refund(5))).total.dollars
    total = cost(lite, BilledModel(refund(5), name="our-own-model")).total
    assert (total.dollars, total.at_least) == (None, approx(known))


def test_a_model_that_sends_no_bill_has_a_total_but_no_split(lite):
    set_price(lite, "scripted", Price(1, 1))
    found = cost(lite, refund(5))
    assert found.total.dollars > 0
    assert (found.agent.dollars, found.guard.dollars) == (None, None)


def test_checking_costs_nothing_and_the_callers_cost_is_unknown(lite):
    guard = Guard(store=lite)
    guard.check(ASK, {"role": "assistant", "content": "Hello."}, TOOLS)
    guard.flush()
    found = build_report(lite).enforced.cost
    assert (found.guard.dollars, found.agent.dollars) == (0, None)


@pytest.mark.parametrize("value", [-1, float("nan"), float("inf"), "2", None])
def test_a_price_must_be_a_number(value):
    with pytest.raises(InputError, match="output price"):
        Price(1, value)
