"""Narrowing the dashboard to one of the agents that share a store."""

import html
import re

import httpx2
from playwright.sync_api import expect

from agentguard import ReviewQueue
from agentguard.store.analyses import save_analysis
from testkit.dashboard import OPERATOR, PAGES, record_audit, serving, text_of_page, two_agents


def analysed(store):
    """Save an analysis in which every conversation has one goal, and only billing's finished."""
    ids = list(store.ids())
    status = {id: "finished" if id.startswith("billing") else "unfinished" for id in ids}
    goal = {"id": 1, "x": 0, "y": 0, "escalations": 3, "confidence": 0.7, "example_ids": ids}
    save_analysis(
        store.database,
        [{"id": 1, "name": "Refunds", "shape": {}}],
        [{"id": id, "goal": 1, "status": status[id], "signs": []} for id in ids],
        {"analysis": {"created": 1, "notes": [], "goals": [goal]}},
    )


def test_the_api_gives_one_agents_figures(store, tmp_path):
    two_agents(store, tmp_path)
    analysed(store)
    for item in ReviewQueue(store).audits():
        ReviewQueue(store).label(item.id, True, reviewer="Ann")
    with serving(store) as url, httpx2.Client(base_url=url, headers=OPERATOR) as client:

        def get(path, agent="billing", **query):
            return client.get(f"/api/{path}", params={"agent": agent, **query}).json()

        overview, (goal,) = get("overview"), get("goals")["goals"]
        counted = ("conversations", "decisions", "escalations", "completion", "tokens_each")
        assert [overview[name] for name in counted] == [2, 2, 1, 1, None]
        assert sum(bar["decisions"] for bar in overview["series"]) == 2
        assert (goal["conversations"], goal["escalations"], len(goal["examples"])) == (2, None, 2)
        assert get("overview", "returns", days=0)["conversations"] == 5
        assert get("overview", "", days=0)["conversations"] == 7
        assert get("overview", "no\0body")["is_empty"]
        assert [item["agent"] for item in get("reviews")["items"]] == ["billing"]
        assert get("reviews")["pending"] == 1
        assert [item["agent"] for item in get("decided")["items"]] == ["billing"]
        assert len(get("conversations", "returns")["conversations"]) == 5
        assert len(get("conversations", escalated=1)["conversations"]) == 1
        assert "has no conversation" in get("conversations/returns-imported")["error"]["message"]
        assert get("calibration")["labels"] == 1


def test_every_link_keeps_the_agent_and_no_page_shows_another(lite, tmp_path):
    two_agents(lite, tmp_path)
    analysed(lite)
    with serving(lite) as url, httpx2.Client(base_url=url, headers=OPERATOR) as client:
        for path in [*PAGES, "/conversations/billing-paused-1"]:
            address = httpx2.URL(path).copy_add_param("agent", "billing")
            page = client.get(address).raise_for_status().text
            links = map(html.unescape, re.findall(r'href="([/?][^"]*)"', page))
            assert {link for link in links if "agent=billing" not in link} == {"/login"}, path
            assert "returns-" not in page, path


def test_a_figure_that_is_not_kept_by_agent_says_so(lite):
    record_audit(lite, "1", agent="billing")
    assert "kept only for all agents together" in text_of_page(lite, "/?agent=billing")
    assert "measured for all agents together" in text_of_page(lite, "/goals?agent=billing")


def test_the_chosen_agent_stays_from_page_to_page(lite, tmp_path, visit):
    two_agents(lite, tmp_path)
    with serving(lite) as url:
        page = visit(url, "/inbox?audits=1")
        expect(page.locator(".item")).to_have_count(3)
        page.get_by_label("Agent", exact=True).select_option("billing")
        expect(page).to_have_url(f"{url}/inbox?audits=1&agent=billing")
        page.evaluate("refresh()")
        expect(page.locator(".item")).to_have_count(1)
        page.get_by_role("link", name="Conversations").click()
        page.get_by_label("Escalated").check()
        page.get_by_role("button", name="Search").click()
        page.get_by_role("link", name="Refund order billing-paused-1").click()
        expect(page.get_by_label("Agent", exact=True)).to_have_value("billing")
        page.get_by_label("Agent", exact=True).select_option("")
        expect(page.locator("tr a")).to_have_count(7)
