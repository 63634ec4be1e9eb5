"""The Overview, the Issues pages, the HTML report and "Analyse now"."""

import os
import signal
import time

import httpx2
import psutil
import pytest
from playwright.sync_api import expect

from agentguard import ReviewQueue
from agentguard.analysis import analyze
from testkit.analyses import analysed, broken_refunds
from testkit.chats import result, support_chat, support_logs
from testkit.dashboard import MARKUP, OPERATOR, record_audit, serving, text_of_page

DAY = 86_400
LAPTOP = {"width": 1366, "height": 650}


@pytest.fixture
def logs():
    """A week in which the refund tool began to fail on the last day."""
    now = time.time()
    earlier = support_logs(ended=now - 6 * DAY, failing=["delivery"])
    return earlier + broken_refunds(40, ended=now - DAY)


def api(url, path):
    return httpx2.get(f"{url}/api/{path}", headers=OPERATOR).raise_for_status().json()


def test_the_dashboard_ranks_and_counts_as_the_analysis_does(store, logs):
    analysis = analysed(store, logs, outcomes={c.id: "password" not in c.id for c in logs[:70]})
    with serving(store) as url:
        issues, overview = api(url, "issues")["issues"], api(url, "overview")
    assert issues == analysis.model_dump(mode="json")["issues"]
    assert overview["fix_first"] == issues[:3]
    ranked = [(goal["id"], goal["health"]) for goal in overview["goals"]]
    assert ranked == [(goal.id, goal.health) for goal in analysis.goals]


def test_marks_and_audits_count_before_the_next_analysis(store, logs):
    audit = record_audit(store, "audited")
    first = analysed(store, logs, idle_minutes=0).issues[0]
    store.set_outcomes({chat.id: True for chat in broken_refunds(40)})
    ReviewQueue(store).label(audit, False, reviewer="Ann")
    with serving(store) as url:
        overview = api(url, "overview")
    assert (first.kind, first.trend) == ("tool_error", "rising")
    assert first.id not in [issue["id"] for issue in overview["fix_first"]]
    assert (overview["succeeded"], overview["failed"]) == (40, 1)


def test_the_overview_says_how_many_conversations_its_period_leaves_out(lite):
    lite.add([support_chat("refund", 1), support_chat("refund", 2, ended=time.time() - 99 * DAY)])
    assert "Conversations 1 of 2 stored" in text_of_page(lite, "/")


def test_the_first_screen_leads_to_the_step_that_failed(lite, logs, visit):
    for chat in logs[90:]:
        chat.messages[4] = result(f"Error: {MARKUP}")
    analysed(lite, logs)
    with serving(lite) as url:
        page = visit(url, "/", viewport=LAPTOP)
        expect(page.locator(".issue").nth(2)).to_be_in_viewport(ratio=1)
        expect(page.locator(".chart text")).to_contain_text(["0", "50", "100"])
        page.get_by_role("link", name="handle_refund fails with “Error: <img").click()
        expect(page.locator("td a")).to_have_count(40)
        page.locator("td a").first.click()
        expect(page.locator(":target")).to_contain_text("handle_refund")
        expect(page.locator("img")).to_have_count(0)


def test_the_report_opens_an_example_at_its_step(lite, logs, visit, tmp_path):
    (tmp_path / "report.html").write_text(analysed(lite, logs).to_html(), "utf-8")
    page = visit(tmp_path.as_uri(), "/report.html", token=None, viewport=LAPTOP)
    expect(page.locator(".issue").nth(2)).to_be_in_viewport(ratio=1)
    page.get_by_role("link", name="Example 1").first.click()
    expect(page.locator(".turn:has(:target) .result")).to_contain_text("expired")
    expect(page.locator(".turn:has(:target) .result")).to_be_in_viewport()


@pytest.mark.slow
def test_fresh_traffic_can_be_judged_and_a_killed_analysis_says_why(lite, visit):
    lite.add(support_logs(ended=time.time()))
    analyze(lite)
    with serving(lite) as url:
        page = visit(url, "/goals")
        page.locator("summary").first.click()  # An open row must not freeze the progress.
        page.get_by_role("button", name="Count them as over").click()
        expect(page.get_by_role("status")).to_be_visible()
        page.locator("summary").first.click()
        (child,) = [p for p in psutil.Process().children() if "include-recent" in p.cmdline()]
        os.kill(child.pid, signal.SIGKILL)
        expect(page.get_by_text("usually does that when memory runs out")).to_be_visible()

        page.goto(url)
        page.get_by_role("button", name="Count them as over").click()
        expect(page.get_by_text("of 90 analysed and over")).to_be_visible(timeout=90_000)
