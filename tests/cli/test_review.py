from agentguard import ReviewQueue
from agentguard_langgraph import resume
from testkit.agents import CONFIG
from testkit.cli import agentguard
from testkit.dashboard import TWO_REFUNDS, observed_audit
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
