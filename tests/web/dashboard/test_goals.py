import re

import httpx2
import pytest
from playwright.sync_api import expect

from agentguard import Guard, ScriptedModel
from agentguard.analysis import analyze
from agentguard.store.analyses import rename_goal
from agentguard.store.schema import goals
from testkit.analyses import analysed, goal_of
from testkit.chats import support_logs
from testkit.dashboard import OPERATOR, serving
from testkit.shop import TOOLS, refund


@pytest.mark.slow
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


def test_topics_are_ranked_and_hold_their_goals_and_a_long_name_wraps(lite, visit):
    analysis = analysed(lite, support_logs(12, failing=["delivery"]))
    delivery, refunds = goal_of(analysis, "delivery-1"), goal_of(analysis, "refund-1")
    rename_goal(lite.database, delivery, "W" * 70)
    with lite.database.exclusive() as connection:
        for row in connection.execute(goals.select()).all():
            shape = row.shape | {"topic": "Orders" if row.id in (delivery, refunds) else "Account"}
            connection.execute(goals.update().filter_by(id=row.id).values(shape=shape))
    with serving(lite) as url:
        page = visit(url, "/goals", viewport={"width": 375, "height": 700})
        expect(page.locator(".topic > summary b")).to_have_text(["Orders", "Account"])
        page.locator(".topic > summary").first.click()
        page.locator(f"#goal-{delivery} summary").click()
        expect(page.locator(f"#goal-{refunds}")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
