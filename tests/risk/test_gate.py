"""The gate, as a pure function of an action, its signals and the settings."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard import Action, Signal, ToolCall
from agentguard.risk.config import GateConfig
from agentguard.risk.gate import gate

RULES = [
    {"name": effect, "tools": "refund", "require": "false", "message": "No.", "effect": effect}
    for effect in ("retry", "ask", "block")
]
CONFIG = GateConfig().updated({"read_only": ["lookup"], "rules": RULES})
ACTION = Action(tool_calls=[ToolCall(name=name) for name in ("lookup", "refund", "refund")])
NAMES = ["invalid", "judge", "rejected", "repeat", "rule:retry", "rule:ask", "rule:block", "new"]


def signal(name, value=1.0, call=None):
    return Signal(name=name, value=value, message=f"About {name}.", call=call)


@pytest.mark.parametrize(
    ("name", "with_a_try_left", "with_none"),
    [
        ("invalid", "retry", "ask"),
        ("judge", "retry", "ask"),
        ("rule:retry", "retry", "ask"),
        ("rule:ask", "ask", "ask"),
        ("rule:block", "block", "block"),
        ("rejected", "block", "block"),
        ("repeat", "ask", "ask"),
        ("a signal that the gate has never heard of", "ask", "ask"),
    ],
)
def test_each_signal_has_its_effect(name, with_a_try_left, with_none):
    outcomes = [
        gate(ACTION, [signal(name)], CONFIG, may_retry=may).outcome for may in (True, False)
    ]
    assert outcomes == [with_a_try_left, with_none]


@pytest.mark.parametrize("value", [0.3, None, float("nan")])
def test_a_low_or_missing_confidence_is_asked_about_and_never_retried(value):
    ruling = gate(ACTION, [signal("confidence", value)], CONFIG, may_retry=True)
    assert (ruling.outcome, ruling.calls_to_review) == ("ask", [1, 2])


def test_a_blocked_call_is_not_among_those_that_a_person_is_asked_about():
    ruling = gate(ACTION, [signal("rule:block", call=1), signal("confidence", 0.1)], CONFIG)
    assert (ruling.outcome, ruling.blocked_calls, ruling.calls_to_review) == ("ask", [1], [2])


def test_a_lapsed_calibration_does_not_pin_the_labels_for_the_next_one():
    ruling = gate(ACTION, [signal("calibration", call=1), signal("confidence", 0.9)], CONFIG)
    assert (ruling.outcome, ruling.pinned) == ("ask", False)


SIGNALS = st.builds(
    signal, st.sampled_from(NAMES), st.floats(0, 1), st.sampled_from([None, 0, 1, 2])
)


@given(st.lists(SIGNALS, max_size=4), SIGNALS, st.floats(0, 1))
def test_a_further_signal_never_frees_a_call(signals, further, confidence):
    signals = [signal("confidence", confidence), *signals]
    before, after = (gate(ACTION, given, CONFIG) for given in (signals, [*signals, further]))
    assert {*before.blocked_calls} <= {*after.blocked_calls}
    assert {*before.calls_to_review} <= {*after.calls_to_review, *after.blocked_calls}
    assert (after.outcome == "run") == (not after.calls_to_review and not after.blocked_calls)


def test_only_the_judge_can_object_too_weakly_to_count():
    action = Action(tool_calls=[ToolCall(name="refund", arguments={})])
    assert gate(action, [signal("judge", 0.1)], GateConfig()).outcome == "run"
    assert gate(action, [signal("added_later", 0.1)], GateConfig()).outcome == "ask"
