import httpx2
import pytest
from playwright.sync_api import expect

from agentguard import Guard, ReviewQueue, ScriptedModel
from testkit.dashboard import OPERATOR, queue_refunds, serving
from testkit.shop import ASK, TOOLS, refund


@pytest.mark.parametrize(
    ("filters", "orders"),
    [({}, ["A", "B"]), ({"reviewer": "Bo"}, ["B"]), ({"outcome": "ran"}, [])],
)
def test_decided_items_are_listed_newest_first_and_filtered(store, filters, orders):
    queue_refunds(store, "A", "B", "C")
    queue = ReviewQueue(store)
    first, second, _ = queue.pending()
    queue.decide(second.id, "reject", reviewer="Bo")
    queue.decide(first.id, "approve", reviewer="Ann")
    with serving(store) as url:
        items = httpx2.get(f"{url}/api/decided", params=filters, headers=OPERATOR).json()["items"]
    assert [item["conversation_id"] for item in items] == orders


def test_an_old_label_can_be_corrected_from_the_list(lite, visit):
    guard = Guard(ScriptedModel(refund(5)), store=lite, audit_rate=1)
    id = guard.decide(ASK, TOOLS).id
    guard.flush()
    ReviewQueue(lite).label(id, True, reviewer="Bo")
    with serving(lite) as url:
        page = visit(url, "/decided", "Ann")
        page.get_by_role("button", name="Change to wrong").click()
        expect(page.locator(".decided")).to_contain_text("Labelled wrong by Ann")
