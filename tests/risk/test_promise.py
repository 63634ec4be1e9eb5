"""The calibration's promise from end to end: label, calibrate, enforce and count."""

import random

import pytest

from agentguard import Guard, InputError, ReviewQueue, ScriptedModel, calibrate
from testkit.shop import ASK, TOOLS, refund

RIGHT, WRONG = refund(5), refund(6)
SCORER = ScriptedModel({RIGHT: 0.5, WRONG: 0.5})
BASES = {
    "local log-probabilities": ({}, {"k": 3}),
    "hosted log-probabilities": ({"remote": True}, {}),
    "votes": ({"remote": True, "logprobs": False}, {"min_votes": 6, "k": 8}),
    "a scorer": ({"remote": True, "logprobs": False}, {"min_votes": 6, "k": 8, "scorer": SCORER}),
}


def model_of(**options):
    """The request states the chance that a sample is right."""

    def step(prompt):
        chance = float(prompt.messages[0]["content"])
        return {text: p for text, p in ((RIGHT, chance), (WRONG, 1 - chance)) if p}

    return ScriptedModel(step, **options)


def run(guard, chances, count, seed):
    """Return (decision, whether it is right) for requests drawn from these chances."""
    rng, pairs = random.Random(seed), []
    for _ in range(count):
        seeded = guard.replace(seed=rng.getrandbits(32))
        decision = seeded.decide(str(rng.choice(chances)), TOOLS)
        pairs.append((decision, decision.action.tool_calls[0].arguments["amount"] == 5))
    return pairs


@pytest.mark.parametrize("basis", BASES)
def test_what_runs_is_as_safe_and_as_much_as_the_calibration_said(basis):
    options, settings = BASES[basis]
    guard = Guard(model_of(**options), temperature=1, alpha=None, **settings)
    chances = [0.99, 0.99, 0.95, 0.55, 0.45, 0.4]
    calibration = calibrate(run(guard, chances, 600, 1), 0.1)
    enforced = run(guard.replace(calibration=calibration), chances, 600, 2)
    unasked = [right for decision, right in enforced if not decision.escalate]
    assert 1 - sum(unasked) / len(unasked) <= 0.1
    assert len(unasked) / 600 == pytest.approx(calibration.chosen.coverage, abs=0.08)
    assert len(unasked) < 550, "the threshold must be doing something"


def test_a_model_that_is_sure_when_wrong_gets_no_promise_and_is_told_why():
    guard = Guard(model_of(remote=True, logprobs=False), temperature=1)
    labels = run(guard, [0] * 3 + [1] * 11 + [0.9] * 11, 1000, 1)
    with pytest.raises(InputError, match="do not separate right writes from wrong ones") as raised:
        calibrate(labels, 0.05, risk_model=False)
    assert "label about" not in str(raised.value)


SURE = ScriptedModel({RIGHT: 0.9, WRONG: 0.1})
RULE = {"name": "cap", "tools": "refund", "require": "args.amount < 50", "message": "Too much."}
CALIBRATED = {"verify": "identifiers", "agent": "billing", "agent_version": "1", "rules": [RULE]}


@pytest.mark.parametrize(
    "change",
    [
        {"verify": None},
        {"agent": "faq"},
        {"agent": None},
        {"agent_version": "2"},
        {"rules": []},
        {"rules": [RULE | {"require": "args.amount < 500"}]},
        {"per_tool": {"refund": "never"}},
        {"min_votes": 5},
    ],
    ids=str,
)
def test_a_calibration_is_refused_for_any_other_guard(change):
    guard = Guard(SURE, seed=0, **CALIBRATED)
    calibration = calibrate([(guard.decide(ASK, TOOLS), True) for _ in range(45)], 0.05)
    with pytest.raises(InputError, match=f"made for the {next(iter(change))}"):
        guard.replace(calibration=calibration, **change)


def audit(store, correct, count, skip=0, **settings):
    guard = Guard(SURE, seed=0, store=store, audit_rate=1, **settings)
    name = f"{settings.get('agent')} {correct}"
    ids = [guard.decide(ASK, TOOLS, conversation_id=f"{name} {n}").id for n in range(count)]
    guard.flush()
    for id in ids[skip:]:
        ReviewQueue(store).label(id, correct, reviewer="support")
    return guard


def test_two_agents_in_one_store_are_calibrated_apart(lite):
    audit(lite, False, 10, skip=1, agent="billing")
    audit(lite, False, 1, agent="returns")
    audit(lite, True, 45, agent="faq")
    assert calibrate(lite, 0.05, agent="faq").labels == 45
    with pytest.raises(InputError, match=r"several agents \(faq, returns\)"):
        calibrate(lite, 0.05)


@pytest.fixture
def contradicted(store):
    """A calibrated guard, whose later audits are wrong but for the first, which nobody labelled."""
    audit(store, True, 45)
    return audit(store, False, 6, skip=1, calibration=calibrate(store, 0.05))


def test_a_calibration_that_audits_contradict_lapses(contradicted):
    decision = contradicted.decide(ASK, TOOLS)
    assert (decision.escalate, decision.reason[:17]) == (True, "Audits contradict")


def test_a_lapse_holds_from_the_first_step_after_a_restart(contradicted):
    calibration = contradicted.watch.calibration
    assert (
        Guard(SURE, store=contradicted.store, calibration=calibration).decide(ASK, TOOLS).escalate
    )


def test_correcting_mistaken_labels_ends_a_lapse(contradicted):
    queue = ReviewQueue(contradicted.store)
    for number in range(1, 6):
        (item,) = queue.of_conversation(f"None False {number}")
        queue.label(item.id, True, reviewer="support", overwrite=True)
    assert not contradicted.decide(ASK, TOOLS).escalate


@pytest.mark.parametrize("column", ["conversation_id", "chat_id", "Ticket ID", "id"])
def test_a_label_files_conversations_are_counted_under_any_usual_name(tmp_path, column):
    rows = "".join(f"chat{number % 3},0.9,true\n" for number in range(150))
    (tmp_path / "labels.csv").write_text(f"{column},confidence,correct\n{rows}")
    with pytest.raises(InputError, match="too few"):
        calibrate(tmp_path / "labels.csv", 0.05)


@pytest.mark.parametrize(("guard_correct", "label"), [({}, False), ({"guard_correct": True}, True)])
def test_an_observed_audit_is_about_what_ran_and_does_not_vouch_for_the_guards_choice(
    lite, guard_correct, label
):
    model = ScriptedModel({RIGHT: 0.6, WRONG: 0.4})
    guard, queue = Guard(model, store=lite, mode="observe", audit_rate=1), ReviewQueue(lite)
    ran = [guard.replace(seed=n).decide(ASK, TOOLS, conversation_id=str(n)) for n in range(12)]
    guard.flush()
    item = next(item for item in queue.audits() if item.guard_chose_otherwise)
    assert item.taken == ran[int(item.conversation_id)].action
    labelled = queue.label(item.id, True, reviewer="support", **guard_correct)
    assert (labelled.observed_correct, labelled.correct) == (True, label)


def test_a_calibration_from_labels_with_no_retries_loads_and_does_not_retry():
    tools = [{"name": "refund", "parameters": {"type": "object", "required": ["amount"]}}]
    valid, broken = ScriptedModel.call("refund", amount=5), ScriptedModel.call("refund")
    labelling = Guard(ScriptedModel(valid), retries=0)
    calibration = calibrate([(labelling.decide("Go.", tools), True) for _ in range(60)], risk=0.1)
    assert Guard(ScriptedModel(broken, valid)).decide("Go.", tools).attempts
    decision = Guard(ScriptedModel(broken, valid), calibration=calibration).decide("Go.", tools)
    assert (decision.outcome, decision.attempts) == ("ask", [])
