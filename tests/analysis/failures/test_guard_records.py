import pytest

from agentguard import Guard, ReviewQueue, ScriptedModel
from agentguard.analysis.failures.guard_records import recorded_symptoms
from agentguard.store.outcomes import known_outcomes
from agentguard_langgraph import resume
from testkit.agents import CONFIG
from testkit.chats import user
from testkit.dashboard import queue_refunds, record_audit
from testkit.shop import TOOLS, refund
from testkit.stores import next_item, paused


def found(store):
    symptoms = recorded_symptoms(store.database, None, dict.fromkeys(store.ids(), 99))
    return [symptom[:4] for own in symptoms.values() for symptom in own]


def test_a_rule_counts_even_if_the_model_then_corrects_itself(store):
    rule = {"name": "limit", "tools": "refund", "require": "args.amount < 10", "message": "No."}
    model = ScriptedModel(lambda prompt: refund(50) if len(prompt.messages) == 1 else "I cannot.")
    guard = Guard(model, rules=[rule], store=store)
    guard.decide([user("Refund order A.")], TOOLS, conversation_id="1")
    guard.flush()
    assert found(store) == [("broken_rule", 1, "", "limit")]


def test_an_edit_names_the_argument(lite):
    shop = paused(lite)
    edit = [{"order": "A", "amount": 1}]
    ReviewQueue(lite).decide(next_item(lite).id, "edit", arguments=edit, reviewer="Ann")
    resume(shop.graph, CONFIG, lite)
    shop.middleware[0].guard.flush()
    assert found(lite) == [("corrected_argument", 1, "refund", "amount")]


@pytest.mark.parametrize(
    ("verdict", "symptoms"),
    [
        ({"type": "approve"}, []),
        ({"type": "reject"}, [("rejected_call", 1, "refund", "")]),
        ({"type": "pick", "index": 1}, [("corrected_argument", 1, "refund", "amount")]),
    ],
)
def test_a_verdict_against_the_call_is_a_symptom(lite, verdict, symptoms):
    queue_refunds(lite, "A")
    queue = ReviewQueue(lite)
    queue.decide(queue.pending()[0].id, reviewer="Ann", **verdict)
    assert found(lite) == symptoms


def test_a_wrong_audit_is_a_symptom_and_a_failure_unless_an_outcome_says_otherwise(store):
    for id, correct in (("wrong", False), ("right", True), ("forgiven", False)):
        ReviewQueue(store).label(record_audit(store, id), correct, reviewer="Ann")
    store.set_outcomes({"forgiven": True})
    assert found(store) == [("wrong_action", 1, "refund", "")] * 2
    with store.database.transaction() as connection:
        assert known_outcomes(connection) == {"wrong": False, "forgiven": True}
