from agentguard import ReviewQueue
from agentguard_langgraph import resume
from testkit.agents import CONFIG
from testkit.chats import calls, result, says, user
from testkit.cli import agentguard
from testkit.dashboard import TWO_REFUNDS, observed_audit, queue_step
from testkit.shop import TOOLS, refund
from testkit.stores import paused


def test_each_of_two_parallel_calls_gets_its_own_verdict(lite):
    shop = paused(lite, script=TWO_REFUNDS, per_tool={"refund": "always"})
    typed = 'e\nr\nRefunded already.\ne\n{"order": "B", "amount": 3}\n'
    agentguard("review", "--store", lite.location, input=typed)
    resume(shop.graph, CONFIG, lite, timeout=5)
    assert shop.ran == [("B", 3)]


def test_an_observed_audit_asks_about_the_agents_action_and_then_the_guards(lite):
    id = observed_audit(lite)
    shown = agentguard("review", "--audits", "--store", lite.location, input="n\ny\n").stdout
    assert 'Label what the agent chose: refund(order="A", amount=500)' in shown
    item = ReviewQueue(lite).get(id)
    assert (item.observed_correct, item.correct) == (False, True)


def test_the_terminal_shows_the_offer_the_gap_and_the_record(lite):
    order = result('{"order_id": "A", "total": 20}')
    chat = [user("Refund A."), calls("get_order"), order, says("All of it?"), user("Yes.")]
    queue_step(lite, {refund(5): 0.6, refund(6): 0.4}, chat, TOOLS)
    shown = " ".join(agentguard("review", "--store", lite.location, input="q\n").stdout.split())
    assert "Refund A. (2 left out) assistant All of it? user Yes." in shown
    assert "record A: total: 20" in shown
