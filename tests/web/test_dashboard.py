import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import openai
import pytest
from playwright.sync_api import expect, sync_playwright

from agentguard import Guard, InputError, ReviewQueue, ScriptedModel
from agentguard.analysis import analyze
from agentguard.traces import Conversation
from agentguard.web import build_app
from agentguard_langgraph import resume
from testkit.agents import CONFIG
from testkit.chats import support_logs, user
from testkit.provider import refunds, served
from testkit.shop import TOOLS, ask, refund
from testkit.stores import next_item, paused

PAGES = ["/", "/inbox", "/inbox?audits=1", "/conversations", "/goals", "/calibration"]
API = ["/api/overview", "/api/reviews", "/api/conversations", "/api/goals", "/api/calibration"]
OPERATOR = {"authorization": "Bearer operator"}
MARKUP = '<img src=x onerror="document.title=1"></textarea>'


@contextmanager
def serving(store, *model, **settings):
    with served(build_app(Guard(*model, store=store, **settings), "agent", "operator")) as url:
        yield url.removesuffix("/v1")


def test_everything_but_the_health_check_needs_the_operators_token(lite):
    paused(lite)
    approve = f"/api/reviews/{next_item(lite).id}"
    with serving(lite) as url, httpx2.Client(base_url=url) as client:
        assert client.get("/health").status_code == 200
        for headers, status in (({}, 401), ({"authorization": "Bearer agent"}, 403)):
            assert {client.get(path, headers=headers).status_code for path in PAGES + API} == {
                status
            }
            assert (
                client.post(approve, json={"type": "approve"}, headers=headers).status_code
                == status
            )
        assert client.get("/login?token=agent").status_code == 401
        assert client.get("/", headers=OPERATOR | {"host": "shop.example"}).status_code == 421
        assert "httponly" in client.get("/login?token=operator").headers["set-cookie"].lower()
        assert "default-src 'none'" in client.get("/").headers["content-security-policy"]
        origins = [{}, {"origin": "http://shop.example"}, {"origin": url}, {"origin": url}]
        statuses = [
            client.post(approve, json={"type": "approve"}, headers=h).status_code for h in origins
        ]
    assert statuses == [403, 403, 200, 409]
    with pytest.raises(InputError, match="its own actions"):
        build_app(Guard(store=lite), "same", "same")


def test_the_api_counts_filters_and_pages(store):
    store.add([*support_logs(), Conversation("odd/100%", [user("\ud800 \0")])])
    paused(store).middleware[0].guard.flush()
    refund_goal = next(f.goal for f in analyze(store).conversations if f.id == "refund-1")
    with serving(store) as url, httpx2.Client(base_url=url, headers=OPERATOR) as client:

        def listed(**filters):
            return [
                c["id"]
                for c in client.get("/api/conversations", params=filters).json()["conversations"]
            ]

        totals = client.get("/api/overview").json()
        assert (totals["conversations"], totals["escalations"], totals["confidence"]) == (
            92,
            1,
            pytest.approx(0.4),
        )
        assert set(listed(goal=refund_goal, status="unfinished")) >= {
            "refund-0",
            "refund-10",
            "refund-20",
        }
        assert (listed(escalated=1), listed(q="odd/100%"), listed(q="%")) == (
            ["t1"],
            ["odd/100%"],
            [],
        )
        assert (len(listed(q="PASSWORD")), len(listed()), len(listed(page=1))) == (30, 50, 42)
        (step,) = client.get("/api/conversations/t1").json()["steps"]
        assert (step["place"], step["review"]["status"]) == (1, "pending")
        paths = [*PAGES, *API, "/conversations/odd%2F100%25", "/api/conversations/odd%2F100%25"]
        assert {client.get(path).status_code for path in paths} == {200}
        assert [client.get(path).status_code for path in ("/conversations/x", "/?days=x")] == [
            404,
            400,
        ]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=15_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    page, complaints = browser.new_page(), []
    page.on("pageerror", complaints.append)
    page.on("console", lambda m: "Content Security" in m.text and complaints.append(m.text))
    page.on("dialog", lambda dialog: dialog.accept())

    def go(url, path):
        page.goto(f"{url}/login?token=operator")
        page.goto(url + path)
        return page

    yield go
    page.close()
    assert complaints == []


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
        page.keyboard.press("a")
        assert waiting.result()["messages"][-1].content == "Done."
        expect(page.get_by_text("Nothing is waiting")).to_be_visible()
        shop.middleware[0].guard.flush()
        page.goto(f"{url}/conversations/t1")
        expect(page.get_by_text("approve, by on call")).to_be_visible()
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
            page.locator("textarea:focus").fill('{"order": "A"}')
            page.keyboard.press("Control+Enter")
            expect(page.locator("#notice")).to_contain_text("breaks its schema")
        if keys in "erm":
            page.locator("textarea:focus").fill(
                json.dumps({"order": "A", "amount": amount}) if amount else "Call us."
            )
            page.keyboard.press("Control+Enter")
        message = answer.result()
    assert [json.loads(call.function.arguments)["amount"] for call in message.tool_calls or ()] == [
        amount
    ][: bool(amount)]
    assert amount or "Call us." in message.content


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


def test_an_empty_store_fills_live_and_its_goals_are_found_renamed_and_merged(lite, visit):
    with serving(lite) as url:
        page = visit(url, "/")
        expect(page.get_by_text("agentguard import")).to_be_visible()
        lite.add(support_logs(failing=["delivery"]))
        expect(page.locator(".figure").first).to_have_text("90")
        page.get_by_role("link", name="Goals", exact=True).click()
        page.get_by_role("button", name="Analyse now").click()
        expect(page.locator("circle")).to_have_count(3, timeout=90_000)
        expect(page.get_by_role("button", name="Analyse now")).to_be_visible()
        page.locator("summary").first.click()
        page.get_by_label("Name").first.fill("Late parcels")
        page.get_by_role("button", name="Rename").first.click()
        page.locator("summary", has_text="Late parcels").click()
        page.get_by_label("Merge into").first.select_option(index=1)
        page.get_by_role("button", name="Merge").first.click()
        expect(page.locator("circle")).to_have_count(2)
        page.get_by_role("link", name="18", exact=True).click()
        expect(page.locator("td .tag")).to_have_text([re.compile("unfinished")] * 18)


def test_a_merged_goal_has_the_escalations_of_both(lite):
    chats = support_logs()
    lite.add(chats)
    guard = Guard(ScriptedModel({refund(n): 1 / 3 for n in (5, 6, 7)}), store=lite)
    for chat in (chats[0], chats[-1]):
        assert guard.decide(chat.messages[:1], TOOLS, conversation_id=chat.id).escalate
    assert guard.flush()
    analyze(lite)
    with serving(lite) as url, httpx2.Client(base_url=url, headers=OPERATOR) as client:

        def escalated():
            return [
                goal for goal in client.get("/api/goals").json()["goals"] if goal["escalations"]
            ]

        heir, absorbed = escalated()
        client.post(f"/api/goals/{absorbed['id']}", json={"merge_into": heir["id"]})
        assert [(goal["escalations"], goal["confidence"]) for goal in escalated()] == [(2, None)]
