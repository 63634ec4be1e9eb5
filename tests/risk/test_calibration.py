import json
import random

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from agentguard import Action, Guard, InputError, ReviewQueue, ScriptedModel, ToolCall, calibrate
from agentguard.risk.calibration import Calibration, Label, Setup
from agentguard.risk.checks import unknown_identifiers
from agentguard.risk.learn_then_test import NotEnoughLabelsError, binomial_cdf
from agentguard_openai import decision_of, wrap
from testkit.chats import calls, result, says, user
from testkit.cli import agentguard
from testkit.provider import refunds
from testkit.shop import ASK, TOOLS, call, refund, tool

VERSION_1 = """{"version": 1, "risk": 0.05, "certainty": 0.9, "threshold": 0.7,
"labels": 90, "conversations": 90,
"setup": {"model": "scripted", "basis": "logprobs", "policy": "auto", "sampling": null},
"most_writes": 1,
"schemas": {}, "probability_map": [[0.2, 0.5], [0.8, 0.9]], "created": 1.0,
"curve": [{"threshold": 0.7, "coverage": 0.5, "error_rate": 0.0, "reviews_per_1000": 500}]}"""


def labels(seed, count, together=1):
    """Confidence c is wrong with chance 0.4 (1 - c), so the risk above t is 0.2 (1 - t)."""
    rng, found = random.Random(seed), []
    for number in range(count):
        confidence = rng.random()
        label = Label(
            confidence=confidence,
            correct=rng.random() > 0.4 * (1 - confidence),
            conversation=str(number),
            setup=Setup(),
        )
        found += [label] * together
    return found


def threshold_or_one(found):
    try:
        return calibrate(found, 0.05).threshold
    except NotEnoughLabelsError:
        return 1


@pytest.mark.parametrize("together", [1, 3])
def test_the_bound_fails_no_more_often_than_it_says(together):
    thresholds = [threshold_or_one(labels(seed, 3000, together)) for seed in range(30)]
    assert sum(threshold < 0.75 for threshold in thresholds) <= 3
    assert sum(threshold < 1 for threshold in thresholds) >= 10


def test_copies_within_a_conversation_are_not_new_evidence():
    flawless = [
        Label(confidence=0.9, correct=True, conversation=str(n), setup=Setup()) for n in range(45)
    ]
    assert calibrate(flawless, 0.05).chosen.coverage == 1
    with pytest.raises(NotEnoughLabelsError, match="label about") as caught:
        calibrate(flawless[:30], 0.05)
    assert 15 <= caught.value.more <= 25
    assert threshold_or_one(flawless[:10] * 20) == 1
    halved = [x.model_copy(update={"correct": n % 2 == 0}) for n, x in enumerate(flawless)]
    with pytest.raises(NotEnoughLabelsError, match="wrong too often"):
        calibrate(halved, 0.05)


@given(st.integers(0, 3000), st.integers(0, 3000), st.floats(0.001, 0.999))
def test_the_binomial_agrees_with_scipy(successes, trials, chance):
    assert binomial_cdf(successes, trials, chance) == pytest.approx(
        stats.binom.cdf(successes, trials, chance), abs=1e-9
    )


def test_the_map_rises_and_is_near_the_truth():
    calibration = calibrate(labels(1, 8000), 0.05)
    chances = [calibration.p_correct(step / 20) for step in range(21)]
    assert chances == sorted(chances)
    assert chances[2:] == pytest.approx([0.6 + 0.02 * step for step in range(2, 21)], abs=0.06)


def guard_at(confidence, **settings):
    return Guard(
        ScriptedModel({refund(5): confidence, refund(6): 1 - confidence}), seed=0, **settings
    )


def test_a_version_1_file_sets_the_threshold_and_a_newer_one_is_refused(tmp_path):
    (tmp_path / "c.json").write_text(VERSION_1)
    decision = guard_at(0.65, calibration=tmp_path / "c.json").decide(ASK, TOOLS)
    assert (decision.escalate, decision.confidence, decision.p_correct) == pytest.approx(
        (True, 0.65, 0.8)
    )
    (tmp_path / "c.json").write_text(VERSION_1.replace('"version": 1', '"version": 3'))
    with pytest.raises(InputError, match="newer agentguard"):
        Guard(calibration=tmp_path / "c.json")


@pytest.fixture(scope="module")
def calibration():
    decisions = [guard_at(0.8 + n / 1000).decide(ASK, TOOLS) for n in range(150)]
    return calibrate([(decision, True) for decision in decisions], 0.05)


def test_a_calibration_for_another_set_up_is_refused(calibration):
    for other in ({"k": 5}, {"temperature": 1}, {"policy": "sc"}):
        with pytest.raises(InputError, match="calibration was made for"):
            guard_at(0.9, calibration=calibration, **other)
    voted = Guard(ScriptedModel(refund(5), logprobs=False), calibration=calibration).decide(
        ASK, TOOLS
    )
    assert (voted.escalate, "basis logprobs, not votes" in voted.reason) == (True, True)


def test_flawless_labels_clear_nothing_less_sure_than_they_were(calibration):
    assert calibration.threshold == 0.8


def test_drift_and_a_changed_schema_are_warned_of(calibration):
    guard = guard_at(0.9, calibration=calibration)
    for number in range(50):
        guard.replace(model=guard_at(0.8 + number * 7 % 50 * 0.003).backend).decide(ASK, TOOLS)
    assert guard.watch.warnings == {}
    for _ in range(50):
        guard.replace(model=guard_at(0.6).backend).decide(
            ASK, [tool("refund", order="string", amount="integer")]
        )
    assert guard.watch.warnings.keys() == {"drift", "tool refund"}


def test_a_tool_that_the_labels_do_not_cover_waits(calibration):
    changed = [tool("refund", order="string", amount="integer")]
    decision = guard_at(0.9, calibration=calibration).decide(ASK, changed)
    assert (decision.outcome, decision.p_correct) == ("ask", None)
    assert "refund has another schema" in decision.reason
    assert not decision.pinned, "the next calibration can use this step"


def test_audits_calibrate_and_later_ones_can_contradict(lite, tmp_path):
    def audited(guard, count, correct):
        ids = [guard.decide(ASK, TOOLS, conversation_id=f"{correct}{n}").id for n in range(count)]
        guard.flush()
        for id in ids:
            ReviewQueue(lite).label(id, correct, reviewer="r")

    audited(guard_at(0.9, store=lite, audit_rate=1), 60, True)
    arguments = [
        "--store",
        lite.location,
        "--out",
        tmp_path / "c.json",
        "--plot",
        tmp_path / "c.png",
    ]
    assert "at most 5% of the writes" in agentguard("calibrate", "--risk", 0.05, *arguments).stdout
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
    audited(guard_at(0.9, store=lite, audit_rate=1), 5, False)
    guard = guard_at(0.9, store=lite, calibration=tmp_path / "c.json")
    guard.decide(ASK, TOOLS)
    guard.flush()
    assert "3 of 3 writes" in guard.watch.warnings["audits"]


def test_labels_come_from_a_spreadsheet_or_a_benchmark(tmp_path):
    (tmp_path / "l.csv").write_text(
        "\ufeffOur labels\r\nConfidence;Correct\r\n" + "0,9;Yes\r\n;\r\n" * 50
    )
    assert calibrate(tmp_path / "l.csv", 0.05).labels == 50
    (tmp_path / "l.csv").write_text("confidence,correct\n0.9,maybe\n")
    with pytest.raises(InputError, match=r"l\.csv:2: 'maybe'"):
        calibrate(tmp_path / "l.csv", 0.05)
    for cell in ("", "n/a", "nan", "90"):
        (tmp_path / "l.csv").write_text(f"confidence,correct\n{cell},yes\n")
        with pytest.raises(InputError, match=r"l\.csv:2: .* not a number between 0 and 1"):
            calibrate(tmp_path / "l.csv", 0.05)
    (tmp_path / "l.jsonl").write_text("\n".join(x.model_dump_json() for x in labels(1, 8000)))
    done = agentguard(
        "calibrate", tmp_path / "l.jsonl", "--risk", 0.05, "--out", tmp_path / "c.json", "--json"
    )
    assert (
        json.loads(done.stdout)["threshold"]
        == Calibration.load(tmp_path / "c.json").threshold
        >= 0.75
    )


@pytest.mark.parametrize(
    ("arguments", "caught"),
    [
        ({"order": "#W-1234567"}, False),
        (
            {"items": [{"item_id": 88120}], "date": "2026-05-01", "amount": 99.5, "seat": "12"},
            False,
        ),
        ({"order": "#W123456"}, True),
        ({"items": [{"item_id": 8812}]}, True),
        ({"to": "jo@example.com"}, True),
        ({"card": "card_777"}, True),
    ],
)
def test_an_identifier_must_have_been_given(arguments, caught):
    history = [
        user("Order w 1234567"),
        calls("find"),
        result('{"id": 88120}'),
        says("Use card_777?"),
    ]
    action = Action(tool_calls=[ToolCall(name="pay", arguments=arguments)])
    assert bool(unknown_identifiers(history, action)) == caught


def test_a_check_stops_a_sure_write_and_leaves_look_ups_alone():
    def decide(script, verify):
        return Guard(ScriptedModel(script), verify=verify, read_only=["lookup"]).decide(ASK, TOOLS)

    both = decide(call("lookup", order="Z-999") + refund(5, "Z-999"), "identifiers")
    assert (both.confidence, both.escalate, both.calls_to_review) == (1, True, [1])
    assert not decide(call("lookup", order="Z-999"), "identifiers").escalate
    assert decide(
        refund(5), [lambda *_: None, lambda _, action: f"No {action}."]
    ).reason.startswith("No refund")
    assert decide(refund(5), lambda *_: 1 / 0).escalate
    verdicts = [
        decide(refund(5), ScriptedModel(answer)) for answer in ("Yes.", "No: too late.", "Hmm")
    ]
    assert [verdict.escalate for verdict in verdicts] == [False, True, True]
    assert "too late" in verdicts[1].reason


def test_writes_that_always_wait_do_not_dilute_the_risk():
    guard = guard_at(0.9, per_tool={"lookup": "always"})
    always = guard.replace(model=ScriptedModel(call("lookup", order="A"))).decide(ASK, TOOLS)
    free = guard.decide(ASK, TOOLS)
    pairs = [(always, True)] * 950 + [(free, number % 5 > 1) for number in range(50)]
    assert threshold_or_one([Label.of(*pair, str(n)) for n, pair in enumerate(pairs)]) == 1


def test_a_calibration_does_not_cover_a_clients_other_temperature(provider):
    def decide(temperature, **settings):
        client = wrap(
            openai.OpenAI(base_url=provider.url, api_key="k"), on_escalate=bool, **settings
        )
        options = {"model": "m", "messages": ASK, "tools": TOOLS, "temperature": temperature}
        return decision_of(client.chat.completions.create(**options))

    provider.says = refunds(5)
    calibration = calibrate([Label.of(decide(1), True, str(n)) for n in range(50)], 0.05)
    assert [decide(t, calibration=calibration).escalate for t in (1, 0.6)] == [False, True]
