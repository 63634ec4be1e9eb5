import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentguard import Guard, ReviewQueue, ScriptedModel
from agentguard.backtest import backtest, read_steps, with_reviews
from testkit.shop import ASK, TOOLS, refund


def labelled(store):
    """Return the amount and the label of each call in a backtest of the store."""
    report = backtest(Guard(), *with_reviews(read_steps(store), store))
    return [(call.call.arguments["amount"], call.correct) for call in report.calls]


def review(store, says, **verdict):
    """Run a step that waits for this verdict, and then the step after it."""
    guard = Guard(ScriptedModel(says, "Done."), store=store, hold=30, per_tool={"refund": "always"})
    queue = ReviewQueue(store)
    with ThreadPoolExecutor() as pool:
        step = pool.submit(guard.decide, ASK, TOOLS, conversation_id="c")
        while not (waiting := queue.pending()):
            time.sleep(0.01)
        queue.decide(waiting[0].id, reviewer="r", **verdict)
    if not (decision := step.result()).escalate:
        made = decision.action.to_message()
        results = [
            {"role": "tool", "tool_call_id": c["id"], "content": "ok"} for c in made["tool_calls"]
        ]
        guard.decide([*ASK, made, *results], TOOLS, conversation_id="c")
    guard.flush()


@pytest.mark.parametrize(
    ("verdict", "correct"),
    [
        ({"type": "approve"}, True),
        ({"type": "reject"}, False),
        ({"type": "edit", "arguments": [{"order": "A", "amount": 5}]}, False),
    ],
)
def test_a_verdict_labels_the_call_that_the_model_proposed(lite, verdict, correct):
    review(lite, refund(500), **verdict)
    assert labelled(lite) == [(500, correct)]


def test_verdicts_on_parallel_calls_label_each_call(lite):
    review(lite, refund(500) + refund(5), calls=[{"type": "reject"}, {"type": "approve"}])
    assert labelled(lite) == [(500, False), (5, True)]


@pytest.mark.parametrize("mode", ["enforce", "observe"])
@pytest.mark.parametrize(
    ("says", "correct", "expected"),
    [
        (refund(5), False, [(5, False)]),
        (refund(5) + refund(6), True, [(5, True), (6, True)]),
        (refund(5) + refund(6), False, [(5, None), (6, None)]),
    ],
)
def test_an_audit_labels_the_calls_that_it_is_surely_about(lite, mode, says, correct, expected):
    guard, queue = (
        Guard(ScriptedModel(says), store=lite, audit_rate=1, mode=mode),
        ReviewQueue(lite),
    )
    guard.decide(ASK, TOOLS)
    guard.flush()
    queue.label(queue.audits()[0].id, correct, reviewer="r")
    assert labelled(lite) == expected
