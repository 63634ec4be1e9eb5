import re

import httpx2
import pytest
from playwright.sync_api import expect

from agentguard import Action, Guard, ToolCall
from agentguard.analysis import analyze
from agentguard.risk.rules import Rule
from agentguard.store.analyses import save_analysis
from agentguard.traces import Conversation
from testkit.chats import calls, result, says, support_logs, user
from testkit.dashboard import API, OPERATOR, PAGES, queue_refunds, serving, text_of_page
from testkit.shop import ASK, TOOLS
from testkit.stores import paused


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


def test_a_checked_action_that_was_blocked_is_marked(lite):
    rule = Rule(name="none", tools="refund", require="false", message="No.", effect="block")
    guard = Guard(store=lite, rules=[rule])
    action = Action(tool_calls=[ToolCall(name="refund", arguments={"order": "A", "amount": 5})])
    guard.check(ASK, action, TOOLS, conversation_id="c")
    guard.flush()
    assert "checked blocked No." in text_of_page(lite, "/conversations/c")


def test_a_search_leads_to_the_message_and_the_conversation_can_be_marked(store, visit):
    filler = [message for n in range(30) for message in (user(f"Hm {n}."), says("Yes?"))]
    store.add([Conversation("a/b", [*filler, user("Die Überweisung fehlt.")]), *support_logs(1)])
    with serving(store) as url:
        page = visit(url, "/conversations")
        expect(page.get_by_role("heading", name="4 conversations")).to_be_visible()
        page.get_by_label("Search").fill("FEHLT überweisung")
        page.keyboard.press("Enter")
        expect(page.locator(".excerpt")).to_have_text("user Die Überweisung fehlt.")
        page.locator("td a").click()
        expect(page.locator(":target", has_text="Überweisung")).to_be_in_viewport()
        for button, tag in [("as fine", "fine"), ("Remove", ""), ("as failed", "failed")]:
            page.get_by_role("button", name=button).click()
            expect(page.locator("#status")).to_have_text(tag)
        page.goto(f"{url}/conversations?outcome=failed")
        expect(page.locator("td .tag")).to_have_text(["failed"])
    assert store.outcomes() == {"a/b": False}


def test_a_link_to_a_tools_result_highlights_it(lite, visit):
    lite.add([Conversation("c", [user("Hi"), calls("lookup"), result("Error: no such order")])])
    with serving(lite) as url:
        target = visit(url, "/conversations/c#m2").locator(":target")
        expect(target).to_have_text("Error: no such order")
        expect(target).not_to_have_css("background-color", "rgba(0, 0, 0, 0)")


def test_a_recorded_transcript_has_times(lite):
    queue_refunds(lite, "A")
    assert re.search(r"assistant \d\d:\d\d:\d\d", text_of_page(lite, "/conversations/A"))


def test_arabic_runs_right_to_left_and_long_words_wrap(lite, visit):
    arabic = user("iPhone الذي اشتريته لا يعمل\u200f")
    lite.add([Conversation("c", [arabic, user("W" * 70)])])
    goal, finding = {"id": 1, "name": "W" * 70, "shape": {}}, {"id": "c", "goal": 1}
    save_analysis(lite.database, [goal], [finding | {"status": "finished", "signs": []}], {})
    with serving(lite) as url:
        page = visit(url, "/conversations/c")
        expect(page.locator("#m0 .line")).to_have_css("direction", "rtl")
        expect(page.locator("#m0")).not_to_contain_text("\\u200f")
        for path in ("/conversations/c", "/conversations"):
            page.goto(url + path)
            for width in (768, 375):
                page.set_viewport_size({"width": width, "height": 600})
                assert page.evaluate("document.documentElement.scrollWidth") == width, path


def test_an_empty_page_names_the_store_and_the_address(store):
    text = text_of_page(store, "/conversations")
    assert f'store="{store.database.name}"' in text
    assert "OTLP_ENDPOINT=http://127.0.0.1:" in text
