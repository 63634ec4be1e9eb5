"""The risk model from end to end: label decisions, calibrate, enforce, and count."""

import json
import random
import sys
from statistics import fmean

import pytest

from agentguard import Action, Guard, InputError, ReviewQueue, ScriptedModel, calibrate
from agentguard.risk.calibration import Calibration
from agentguard.risk.label import Label
from testkit.chats import calls, result
from testkit.cli import agentguard
from testkit.orders import READ_ONLY, TOOLS, step, steps

RISK = 0.1
PLAIN = Guard(read_only=READ_ONLY)


def check(guard, step):
    return guard.check(step.messages, step.action, TOOLS)


def labelled(steps):
    return [Label.of(check(PLAIN, step), step.correct, step.conversation) for step in steps]


def one(status="pending", **fixed):
    return step(random.Random(0), status, **fixed)


def score(decision):
    return next(signal.value for signal in decision.signals if signal.name == "risk_model")


@pytest.fixture(scope="module")
def labels():
    return labelled(steps(0, 400))


@pytest.fixture(scope="module")
def calibration(labels):
    return calibrate(labels, RISK)


@pytest.fixture(scope="module")
def guard(calibration, tmp_path_factory):
    path = tmp_path_factory.mktemp("calibration") / "calibration.json"
    calibration.save(path)
    return PLAIN.replace(calibration=path)


def test_the_promise_holds_for_new_conversations_and_most_safe_writes_run(guard):
    ran = [step for step in steps(1, 500) if not check(guard, step).escalate]
    assert fmean(step.chance_wrong for step in ran) <= RISK
    assert len(ran) >= 250


def test_confidence_alone_certifies_nothing_on_the_same_labels(labels):
    with pytest.raises(InputError, match="No threshold keeps"):
        calibrate(labels, RISK, risk_model=False)


def test_the_promise_rests_only_on_labels_that_the_model_has_not_seen(calibration):
    assert "fitted on 240 labels" in calibration.risk_model_note
    assert calibration.labels == 160


def test_a_held_write_says_what_the_model_thinks(guard):
    decision = check(guard, one("delivered"))
    assert decision.reason.startswith(f"The risk model's score {score(decision):.2f} is below")
    assert decision.p_correct < 0.5


def test_a_score_does_not_depend_on_the_threshold(guard, calibration):
    lax = PLAIN.replace(calibration=calibration.model_copy(update={"threshold": 0.01}))
    held, ran = check(guard, one("delivered")), check(lax, one("delivered"))
    assert (held.escalate, ran.escalate) == (True, False)
    assert (score(held), held.evidence) == (score(ran), ran.evidence)


def test_labels_taken_under_a_calibration_are_the_same_as_without_it(guard):
    for case in (one("delivered"), one(looked_up=False)):
        assert Label.of(check(guard, case), True, "a") == Label.of(check(PLAIN, case), True, "a")


def test_a_missing_look_up_is_shown_and_the_unfamiliar_write_waits(guard):
    decision = check(guard, one(looked_up=False))
    assert decision.escalate
    assert "get_order comes before cancel_order in 100%" in str(decision.signals)


def test_a_step_that_cannot_be_read_waits_only_where_a_model_needs_it(guard):
    case = one()
    outcomes = [g.check(case.messages, case.action, TOOLS, now=1e30) for g in (PLAIN, guard)]
    assert [decision.escalate for decision in outcomes] == [False, True]


def test_audits_are_judged_by_what_the_model_let_through(calibration):
    held, ran = (
        labelled(step(random.Random(n), s, chance_wrong=1) for n in range(20))
        for s in ("delivered", "pending")
    )
    assert calibration.contradiction(held) is None
    assert "Audits contradict" in calibration.contradiction(ran)


def test_a_model_that_learns_nothing_is_declined():
    calibration = calibrate(labelled(steps(0, 300, chance_wrong=0.15)), 0.3)
    assert calibration.risk_model is None
    assert "No risk model is used" in str(calibration)
    assert "AUROC" in str(calibration)


def test_a_model_that_only_remembers_conversations_is_declined():
    with pytest.raises(InputError, match="No risk model is used"):
        calibrate(labelled(steps(0, 120, chance_wrong=0.4)) * 3, 0.3)


def test_a_model_that_adds_nothing_to_a_good_confidence_is_declined(labels):
    def with_confidence(label):
        confidence = 0.9 if label.correct else 0.2
        evidence = [label.evidence[0].model_copy(update={"numbers": {"confidence": confidence}})]
        return label.model_copy(update={"confidence": confidence, "evidence": evidence})

    calibration = calibrate(map(with_confidence, labels[:200]), RISK)
    assert (calibration.risk_model, calibration.threshold, calibration.labels) == (None, 0.9, 200)


def test_few_labels_are_calibrated_without_a_model_and_told_so():
    calibration = calibrate(labelled(steps(0, 60, chance_wrong=0)), RISK)
    assert "from 100 conversations, and there are 60" in calibration.risk_model_note


def test_without_scikit_learn_it_calibrates_as_before_and_names_the_extra(labels, monkeypatch):
    monkeypatch.delitem(sys.modules, "agentguard.risk.model_trial", raising=False)
    monkeypatch.setitem(sys.modules, "sklearn.metrics", None)
    calibration = calibrate(labels, 0.4)
    assert calibration.curve == calibrate(labels, 0.4, risk_model=False).curve
    assert "[analysis]" in calibration.risk_model_note


def test_a_tool_that_is_never_wrong_earns_its_own_threshold():
    calibration = calibrate(labelled(steps(0, 250) + steps(1, 250, name="add_note")), RISK)
    strictest = PLAIN.replace(calibration=calibration.model_copy(update={"threshold": 1.0}))
    note, cancel = one(name="add_note"), one("packed")
    both = note._replace(
        action=Action(tool_calls=note.action.tool_calls + cancel.action.tool_calls)
    )
    assert calibration.tool_thresholds == {"add_note": 0.9}
    assert [check(strictest, case).escalate for case in (note, both)] == [False, True]


def test_later_writes_wait_if_long_conversations_would_leave_nothing_certified():
    def after_writes(step, count):
        earlier = [calls("add_note", order_id="W1"), result("Done.")] * count
        return step._replace(messages=step.messages + earlier)

    cases = steps(0, 300)
    long = [after_writes(step, count) for step in cases[:20] for count in range(1, 10)]
    guard = PLAIN.replace(calibration=calibrate(labelled(cases + long), RISK))
    assert not check(guard, one()).escalate
    assert "write number 6 of the conversation" in check(guard, after_writes(one(), 5)).reason


def test_a_hosted_model_that_is_always_sure_is_calibrated_from_its_audits(lite, tmp_path):
    def decide(guard, step):
        [call] = step.action.tool_calls
        model = ScriptedModel(
            lambda _: ScriptedModel.call(call.name, **call.arguments), logprobs=False
        )
        return guard.replace(model=model).decide(
            step.messages, TOOLS, conversation_id=step.conversation
        )

    audited = Guard(read_only=READ_ONLY, store=lite, audit_rate=1)
    decided = [(decide(audited, step).id, step.correct) for step in steps(1, 200)]
    audited.flush()
    queue = ReviewQueue(lite)
    for id, correct in decided:
        queue.label(id, correct, reviewer="r")
    path = tmp_path / "calibration.json"
    done = agentguard("calibrate", "--risk", "15%", "--store", lite.location, "--out", path)
    assert "A risk model gives the scores" in done.stdout
    guard = Guard(read_only=READ_ONLY, calibration=path)
    assert [decide(guard, one(s)).escalate for s in ("pending", "delivered")] == [False, True]


def test_a_label_file_keeps_the_evidence(labels, calibration, tmp_path):
    (tmp_path / "labels.jsonl").write_text("\n".join(x.model_dump_json() for x in labels))
    assert calibrate(tmp_path / "labels.jsonl", RISK).risk_model == calibration.risk_model


def test_a_model_for_other_evidence_is_refused(calibration, tmp_path):
    saved = calibration.model_dump(mode="json")
    saved["risk_model"]["evidence_version"] += 1
    (tmp_path / "calibration.json").write_text(json.dumps(saved))
    with pytest.raises(InputError, match="run agentguard calibrate"):
        Calibration.load(tmp_path / "calibration.json")
