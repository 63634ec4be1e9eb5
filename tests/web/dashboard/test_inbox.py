import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from playwright.sync_api import expect

from agentguard import Guard, ReviewQueue, ScriptedModel
from agentguard_langgraph import resume
from testkit.agents import CONFIG
from testkit.chats import user
from testkit.dashboard import MARKUP, serving
from testkit.provider import refunds
from testkit.shop import TOOLS, ask, refund
from testkit.stores import next_item, paused


def test_a_paused_agent_is_approved_by_keyboard_and_runs_that_action(lite, visit):
    with serving(lite) as url, ThreadPoolExecutor() as pool:
        page = visit(url, "/inbox")
        expect(page.get_by_text("Nothing is waiting")).to_be_visible()
        shop = pool.submit(paused, lite).result()
        waiting = pool.submit(resume, shop.graph, CONFIG, lite, timeout=30)
        expect(page.locator(".doubt")).to_contain_text("amount")
        expect(page.locator(".ask")).to_have_text("Please refund order A.")
        page.get_by_label("Your name").fill("on call")
        page.locator("h1").first.click()
        page.wait_for_timeout(page.evaluate("READING_MS"))  # A new card ignores keys for this long.
        page.keyboard.press("a")
        assert waiting.result()["messages"][-1].content == "Done."
        expect(page.get_by_text("Nothing is waiting")).to_be_visible()
        shop.middleware[0].guard.flush()
        page.goto(f"{url}/conversations/t1")
        expect(page.get_by_text("Approved by on call. Ran.")).to_be_visible()
        page.locator("details[open] .tree g").last.click()
        expect(page.locator("details[open] .path")).to_contain_text('"amount": 7')
    assert shop.ran == [("A", 5)]


@pytest.mark.parametrize(
    ("keys", "amount"), [("a", 1), ("2", 2), ("e", 2**60 + 1), ("r", None), ("m", None)]
)
def test_a_held_request_gets_exactly_what_the_reviewer_chose(lite, visit, provider, keys, amount):
    provider.says = refunds(1, 2, 3)
    with (
        serving(lite, "openai:m", base_url=provider.url, k=3, hold=30) as url,
        ThreadPoolExecutor() as pool,
    ):
        answer = pool.submit(ask, openai.OpenAI(base_url=f"{url}/v1", api_key="agent"))
        next_item(lite)
        page = visit(url, "/inbox")
        page.keyboard.press(keys)
        if keys == "e":
            page.locator(".item :focus").fill("")
            page.keyboard.press("Control+Enter")
            expect(page.locator("form:has(:focus) .error")).to_contain_text("breaks its schema")
        if keys in "erm":
            page.locator(".item :focus").fill(str(amount or "Call us."))
            page.keyboard.press("Control+Enter")
        message = answer.result()
    assert [json.loads(call.function.arguments)["amount"] for call in message.tool_calls or ()] == [
        amount
    ][: bool(amount)]
    # An answer is for the user, and a rejection's note is not.
    assert ("Call us." in (message.content or "")) == (keys == "m")


def test_trace_text_stays_text_and_audits_are_labelled(lite, visit):
    guard = Guard(ScriptedModel(refund(5, MARKUP)), store=lite, audit_rate=1)
    guard.decide([user(MARKUP)], TOOLS, conversation_id=MARKUP)
    guard.flush()
    with serving(lite) as url:
        page = visit(url, "/conversations")
        page.get_by_role("link", name=MARKUP).click()
        expect(page.locator("h1")).to_have_text(MARKUP)
        assert page.locator("img").count() == 0
        page.goto(f"{url}/inbox?audits=1")
        assert page.locator("img").count() == 0
        page.keyboard.press("n")
        expect(page.get_by_text("Nothing is waiting")).to_be_visible()
        page.goto(f"{url}/calibration")
        expect(page.get_by_role("img", name="Risk against coverage")).to_be_visible()
    assert [label.correct for label in ReviewQueue(lite).labels()] == [False]
