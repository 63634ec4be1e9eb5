import httpx2
import pytest

from agentguard import Action, Guard, ToolCall
from agentguard.analysis import analyze
from agentguard.risk.rules import Rule
from agentguard.traces import Conversation
from testkit.chats import support_logs, user
from testkit.dashboard import API, OPERATOR, PAGES, serving, text_of_page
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
