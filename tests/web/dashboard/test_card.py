"""What a card shows, the verdicts that it offers, and what it says of how the item ended."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import httpx2
import openai
import pytest
from playwright.sync_api import expect

from agentguard import Guard, ReviewQueue, ScriptedModel
from agentguard.risk.rules import Rule
from agentguard_langgraph import resume
from agentguard_openai import wrap
from testkit.agents import CONFIG, Shop
from testkit.chats import calls, result, says, user
from testkit.dashboard import (
    OPERATOR,
    TWO_REFUNDS,
    observed_audit,
    queue_step,
    serving,
    text_of_page,
)
from testkit.provider import refunds
from testkit.shop import ASK, TOOLS, ask, call, refund, tool
from testkit.stores import UNSURE, next_item, paused


def finish(shop, store):
    """Let a paused agent collect its verdict. Playwright's own event loop is in this thread."""
    with ThreadPoolExecutor() as pool:
        pool.submit(resume, shop.graph, CONFIG, store, timeout=30).result()
    shop.middleware[0].guard.flush()


def test_each_of_two_parallel_calls_gets_its_own_verdict_and_ending(store, visit):
    shop = paused(store, script=TWO_REFUNDS, per_tool={"refund": "always"})
    with serving(store) as url:
        page = visit(url, "/inbox", "Ann")
        page.get_by_role("button", name="Decide each").click()
        first, second = page.locator("fieldset").all()
        first.get_by_label("Reject", exact=True).check()
        first.get_by_label("not sent to the user").fill("Refunded already.")
        second.get_by_label("Edit", exact=True).check()
        second.get_by_label("amount").fill("3")
        page.get_by_role("button", name="Send the verdicts").click()
        expect(page.locator(".outcome")).to_contain_text("call by call by Ann. Not run yet")
        finish(shop, store)
        expect(page.locator(".outcome")).to_contain_text(
            'refund(order="A", amount=5) Did not run. A reviewer rejected it. '
            'refund(order="B", amount=3) Ran.'
        )
    assert shop.ran == [("B", 3)]


def test_a_call_with_no_verdict_is_not_taken_as_approved(lite, visit):
    paused(lite, script=TWO_REFUNDS, per_tool={"refund": "always"})
    with serving(lite) as url:
        page = visit(url, "/inbox")
        page.keyboard.press("e")
        page.get_by_label("Reject", exact=True).first.check()
        page.get_by_role("button", name="Send the verdicts").click()
        expect(page.locator("fieldset").last.locator(":focus:invalid")).to_be_visible()
    assert ReviewQueue(lite).counts()["pending"] == 1


def test_the_api_takes_a_verdict_for_each_call(lite):
    shop = paused(lite, script=TWO_REFUNDS, per_tool={"refund": "always"})
    with serving(lite) as url:
        body = {"calls": [{"type": "approve"}, {"type": "reject"}]}
        httpx2.post(f"{url}/api/reviews/{next_item(lite).id}", json=body, headers=OPERATOR)
    finish(shop, lite)
    assert shop.ran == [("A", 5)]


def test_approving_a_request_whose_client_has_gone_says_that_it_did_not_run(lite, visit, provider):
    provider.says = refunds(1, 2, 3)
    with serving(lite, "openai:m", base_url=provider.url, k=3, hold=60) as url:
        body = json.dumps({"model": "m", "messages": ASK, "tools": TOOLS})
        client = HTTPConnection(url.removeprefix("http://"))
        client.request("POST", "/v1/chat/completions", body, {"authorization": "Bearer agent"})
        next_item(lite)
        page = visit(url, "/inbox")
        page.evaluate("document.querySelector('main').removeAttribute('data-live')")
        client.close()
        while ReviewQueue(lite).pending():
            page.wait_for_timeout(50)
        page.keyboard.press("a")
        expect(page.locator(".outcome")).to_contain_text("Did not run. The request")


def test_a_verdict_that_no_request_can_collect_is_said_to_be_only_a_label(lite, visit, provider):
    provider.says = refunds(1, 2, 3)
    with serving(lite, "openai:m", base_url=provider.url, k=3) as url:
        ask(openai.OpenAI(base_url=f"{url}/v1", api_key="agent"))
        page = visit(url, "/inbox")
        expect(page.locator(".item")).to_contain_text("This action cannot run")
        page.get_by_role("button", name="Approve").click()
        expect(page.locator(".outcome")).to_contain_text("Did not run. No request can collect")


def test_the_card_shows_records_differences_and_gaps(store, visit):
    lamps = {"L1": {"item_id": "L1", "price": 20}, "L2": {"item_id": "L2", "price": 35}}
    product = json.dumps({"product_id": "P1", "name": "Desk lamp", "variants": lamps})
    lookups = [m for n in range(10) for m in (calls("wait", f"w{n}"), result("ok", f"w{n}"))]
    chat = [user("A lamp."), calls("get_product"), result(product), says("The cheap one?")]
    script = {call("buy", item_id="L2", count=1): 0.55, call("buy", item_id="L1", count=1): 0.45}
    tools = [tool("buy", item_id="string", count="integer")]
    queue_step(store, script, [*chat, user("Yes."), *lookups], tools)
    with serving(store) as url:
        page = visit(url, "/inbox")
        expect(page.locator(".proposal .record")).to_have_text("Desk lamp price 35")
        expect(page.locator(".candidate .record")).to_have_text("Desk lamp price 20")
        expect(page.locator("mark")).to_have_text(["L2", "L1"])
        expect(page.locator(".candidate .argument code")).to_have_text(["item_id"])
        expect(page.locator(".gap")).to_have_text(["2 messages left out", "4 left out"])
        expect(page.locator(".offer")).to_have_text("The cheap one?")


def test_a_wrong_label_can_be_corrected(store, visit):
    guard = Guard(ScriptedModel(refund(5)), store=store, audit_rate=1)
    guard.decide(ASK, TOOLS)
    guard.flush()
    with serving(store) as url:
        page = visit(url, "/inbox?audits=1", "Ann")
        page.keyboard.press("n")
        page.get_by_role("button", name="Change to right").click()
        expect(page.locator(".outcome")).to_contain_text("Labelled right by Ann")
    assert [label.correct for label in ReviewQueue(store).labels()] == [True]


@pytest.mark.parametrize(
    ("key", "agent_right", "guard_right"), [("y", True, False), ("g", False, True)]
)
def test_an_observed_audit_is_about_what_the_agent_did(lite, visit, key, agent_right, guard_right):
    id = observed_audit(lite)
    with serving(lite) as url:
        page = visit(url, "/inbox?audits=1")
        expect(page.locator(".proposal")).to_contain_text(
            re.compile(r"The agent chose this.*amount\s*500.*guard would have.*amount\s*5\D", re.S)
        )
        page.keyboard.press(key)
        expect(page.locator(".outcome")).to_contain_text("Labelled")
    item = ReviewQueue(lite).get(id)
    assert (item.observed_correct, item.correct) == (agent_right, guard_right)


def test_the_card_shows_what_was_sent_back_and_the_other_evidence(lite):
    rule = Rule(
        name="limit", tools="refund", require="args.amount < 100", message="It must stay under 100."
    )
    model = ScriptedModel(lambda p: UNSURE if "under 100" in str(p.messages) else refund(500))
    Shop(model, store=lite, rules=[rule], per_tool={"refund": "always"}).start()
    text = text_of_page(lite, "/inbox")
    assert re.search(r"Sent back to the model first refund\(.*500\) .*stay under 100", text)
    assert re.search(r"Other evidence .*0\.40", text)


def test_the_card_keeps_every_user_message_and_the_offer_that_yes_answers(lite):
    chat = [m for n in range(15) for m in (user(f"Wish {n}."), says(f"Offer {n}."))]
    shop = Shop(ScriptedModel(lambda prompt: UNSURE), store=lite)
    shop.run({"messages": [*chat, user("Yes.")]})
    text = text_of_page(lite, "/inbox")
    assert re.findall(r"The user said Wish (\d+)", text) == list(map(str, range(15)))
    assert "The agent said Offer 14. The user last said Yes." in text


def test_a_paused_graphs_answer_is_said_to_go_to_the_model(lite):
    paused(lite)
    assert "given this as the tool's result" in text_of_page(lite, "/inbox")


def test_a_held_requests_answer_is_said_to_go_to_the_user(lite, provider):
    provider.says = refunds(1, 2, 3)
    client = wrap(openai.OpenAI(base_url=provider.url, api_key="k"), store=lite, k=3, hold=30)
    with ThreadPoolExecutor() as pool:
        pool.submit(ask, client)
        id = next_item(lite).id
        text = text_of_page(lite, "/inbox")
        ReviewQueue(lite).decide(id, "reject", reviewer="Ann")
    assert "The user reads this as the agent's answer" in text
    assert "cannot run" not in text


@pytest.mark.parametrize(
    ("verdict", "shown"),
    [
        (
            {"type": "edit", "arguments": [{"order": "A", "amount": 3}]},
            'had not proposed refund order "A" amount 3',
        ),
        ({"type": "pick", "index": 2}, '(confidence 0.25) refund order "A" amount 7'),
        ({"type": "reject", "message": "No."}, "Did not run. A reviewer rejected it."),
        ({"type": "approve"}, "Approved by Ann. Ran."),
    ],
)
def test_a_conversation_shows_what_the_reviewer_chose_and_how_it_ended(lite, verdict, shown):
    shop = paused(lite)
    ReviewQueue(lite).decide(next_item(lite).id, reviewer="Ann", **verdict)
    finish(shop, lite)
    assert shown in text_of_page(lite, "/conversations/t1")


def test_a_double_click_does_not_undo_the_label_that_it_gave(lite, visit):
    id = observed_audit(lite)
    with serving(lite) as url:
        page = visit(url, "/inbox?audits=1")
        page.get_by_role("button", name="Wrong").click()
        change = page.get_by_role("button", name="Change to right", exact=True)
        change.hover()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        page.evaluate("refresh()")
    assert ReviewQueue(lite).get(id).observed_correct is False
