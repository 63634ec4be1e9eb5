import time

import pytest

from agentguard import Guard, ReviewQueue, ScriptedModel, ToolCall
from agentguard.messages import Action
from agentguard.report import build_report
from agentguard.reviews.verdicts import not_run
from testkit.reports import LIMIT, SHOP_TOOLS, audit, edit, hold, record, review
from testkit.shop import ASK, TOOLS, call, refund

CREDIT = call("credit", order="A", amount=1)


def stated(counts):
    return counts.model_dump(exclude_defaults=True, exclude={"misses", "caught_share"})


def mends(prompt):
    return refund(5) if prompt.turns_sent_back else refund(500)


def test_every_fate_of_a_write_is_counted(store):
    for verdict in ("approve", "reject", edit(9), {"type": "pick", "index": 1}):
        review(store, verdict)
    hold(store)
    hold(store, seconds=-1)
    record(store, mends, rules=[LIMIT])
    record(store, refund(500), rules=[LIMIT | {"effect": "block"}])
    record(store, "Hello.")
    record(store, call("lookup", order="A"), read_only=["lookup"])
    section = build_report(store).enforced
    assert (section.steps, list(section.tools)) == (10, ["refund"])
    assert stated(section.total) == {
        "writes": 8,
        "ran": 1,
        "retried": 1,
        "escalated": 6,
        "blocked": 1,
        "stopped": 7,
        "approved": 1,
        "edited": 2,
        "rejected": 1,
        "expired": 1,
        "waiting": 1,
        "caught": 3,
        "false_alarms": 1,
        "unjudged": 3,
    }
    assert section.tools["refund"] == section.total
    assert stated(section.signals["rule:limit"]) == {
        "writes": 2,
        "retried": 1,
        "blocked": 1,
        "stopped": 1,
        "unjudged": 1,
        "caught_alone": 0,
    }


def test_a_signal_is_credited_only_where_it_objected(lite):
    asking = [LIMIT | {"effect": "ask"}]
    review(lite, "reject", refund(500), rules=asking)
    review(lite, "reject", {refund(500): 0.4, refund(600): 0.3, refund(700): 0.3}, rules=asking)
    review(lite, "approve", refund(5), per_tool={"refund": "always"})
    signals = build_report(lite).enforced.signals
    assert {name: (c.writes, c.caught, c.caught_alone) for name, c in signals.items()} == {
        "rule:limit": (2, 2, 1),
        "confidence": (1, 1, 0),
        "per_tool": (1, 0, 0),
    }


def test_each_parallel_call_has_its_own_verdict(lite):
    verdict = {"calls": [{"type": "approve"}, {"type": "reject"}]}
    always = {"refund": "always", "credit": "always"}
    review(lite, verdict, refund(5) + CREDIT, tools=SHOP_TOOLS, per_tool=always)
    section = build_report(lite).enforced
    judged = [(c.caught, c.false_alarms) for c in (*section.tools.values(), section.total)]
    assert (list(section.tools), judged) == (["credit", "refund"], [(1, 0), (0, 1), (1, 0)])


def test_a_wrong_audit_of_two_tools_blames_neither(lite):
    audit(lite, False, refund(5) + CREDIT, tools=SHOP_TOOLS)
    section = build_report(lite).enforced
    assert (section.total.misses.estimate, section.tools["refund"].misses.estimate) == (1, None)


def test_a_write_that_the_model_gave_up_did_not_run(lite):
    record(
        lite, lambda prompt: "I cannot." if prompt.turns_sent_back else refund(500), rules=[LIMIT]
    )
    assert stated(build_report(lite).enforced.tools["refund"]) == {"writes": 1, "retried": 1}


def test_an_automatic_verdict_is_no_catch(lite):
    guard, decision = hold(lite)
    guard.reviews.collect(decision, own=not_run("The run was cancelled."))
    total = build_report(lite).enforced.total
    assert (total.caught, total.rejected, total.unjudged) == (0, 0, 1)


def test_a_sampled_escalation_is_no_evidence_about_misses(lite):
    review(lite, "reject", audit_rate=1)
    record(lite, refund(5))
    assert build_report(lite).enforced.total.misses.estimate is None


def test_an_audit_judges_a_blocked_write(lite):
    audit(lite, True, refund(500), rules=[LIMIT | {"effect": "block"}])
    assert build_report(lite).enforced.signals["rule:limit"].false_alarms == 1


def test_writes_from_before_the_audits_began_stay_unknown(lite):
    for _ in range(3):
        record(lite, refund(5))
    audit(lite, False)
    misses = build_report(lite).enforced.total.misses
    assert (misses.estimate, misses.among, misses.unaudited) == (1, 1, 3)


def test_a_corrected_label_replaces_the_first(lite):
    ReviewQueue(lite).label(audit(lite, False).id, True, reviewer="lead", overwrite=True)
    assert build_report(lite).enforced.total.misses.high == 0


def test_deleting_a_conversation_makes_its_verdict_unknown_and_keeps_its_cost(lite):
    lite.delete(review(lite, "reject").conversation_id)
    report = build_report(lite)
    assert (report.enforced.total.caught, report.enforced.total.unjudged) == (0, 1)
    assert report.enforced.cost.models[0].completion_tokens > 0
    assert "no verdict on 1 held write" in report.notes[0]


def test_observed_steps_are_kept_apart(store):
    review(store, "approve")
    audit(store, False, refund(500), mode="observe", rules=[LIMIT | {"effect": "ask"}])
    report = build_report(store)
    assert (report.enforced.steps, report.enforced.total.caught) == (1, 0)
    observed = report.observed
    assert (observed.steps, observed.total.caught, observed.agent_wrong_prevented) == (1, 1, 1)
    assert observed.waiting is None


def test_a_checked_action_that_is_sent_back_counts_as_stopped(lite):
    guard = Guard(store=lite, rules=[LIMIT])
    large = ToolCall(name="refund", arguments={"order": "A", "amount": 500})
    guard.check(ASK, Action(tool_calls=[large]), TOOLS)
    guard.flush()
    assert stated(build_report(lite).enforced.total) == {
        "writes": 1,
        "retried": 1,
        "stopped": 1,
        "unjudged": 1,
    }


def test_a_broken_name_does_not_outlive_its_conversation(lite):
    record(lite, call("tell <b>jane@example.com</b>"), retries=0)
    assert list(build_report(lite).enforced.tools) == ["(unreadable name)"]


def test_an_agent_has_only_its_own_figures(store):
    review(store, "reject", agent="billing")
    review(store, "approve", agent="returns")
    section = build_report(store, agent="returns").enforced
    assert (section.steps, section.total.caught, section.waiting.escalations) == (1, 0, 1)


@pytest.mark.parametrize(
    ("period", "steps"),
    [
        ({"until": "2026-03-01"}, 1),
        ({"since": "2026-03-02"}, 2),
        ({"until": "2026-03-02", "days": 2}, 2),
        ({"days": 7}, 1),
    ],
)
def test_a_period_is_whole_days_in_utc(lite, monkeypatch, period, steps):
    midnight = 1_772_409_600  # The start of 2 March 2026.
    for moment in (midnight - 5, midnight + 5):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda moment=moment: moment)
            review(lite, "reject")
    review(lite, "reject")
    section = build_report(lite, **period).enforced
    assert (section.steps, section.total.caught) == (steps, steps)


def test_a_model_that_is_never_stopped_has_no_share(lite):
    record(lite, ScriptedModel(refund(5)))
    assert build_report(lite).enforced.total.caught_share is None
