"""A write that has just succeeded, or that was held a moment ago, does not run unasked."""

import pytest

from agentguard import Guard, ScriptedModel
from testkit.chats import calls, result, says, user
from testkit.shop import ASK, TOOLS, call, refund

FIVE = [calls("refund", "a", order="A", amount=5), result("Refunded.", "a")]
SIX = [calls("refund", "b", order="A", amount=6), result("Refunded.", "b")]
LOOK = [calls("lookup", "c", order="A"), result("Paid.", "c")]
BOTH = [FIVE[0] | {"tool_calls": FIVE[0]["tool_calls"] + SIX[0]["tool_calls"]}, FIVE[1], SIX[1]]


def decide(step, history=(), **settings):
    guard = Guard(ScriptedModel(lambda prompt: step), read_only=["lookup"], **settings)
    return guard.decide([*ASK, *history], TOOLS)


@pytest.mark.parametrize(
    ("history", "is_held"),
    [
        pytest.param(FIVE, True, id="straight after"),
        pytest.param([*FIVE, *LOOK, says("Done.")], True, id="after a look-up and a reply"),
        pytest.param(BOTH, True, id="after it ran beside another write"),
        pytest.param([*FIVE, SIX[0], result("Error: no.", "b")], True, id="after a failed write"),
        pytest.param([*FIVE, *SIX], False, id="after another write"),
        pytest.param([*FIVE, user("Once more.")], False, id="after the user spoke"),
        pytest.param([FIVE[0], result("Error: time-out", "a")], False, id="after it failed"),
    ],
)
def test_a_repeat_is_held(history, is_held):
    assert decide(refund(5.0), history).escalate is is_held


def test_of_two_equal_calls_in_one_action_the_second_waits():
    assert decide(refund(5) + refund(5)).calls_to_review == [1]


def test_a_tool_can_be_declared_repeatable():
    assert not decide(refund(5) + refund(5), FIVE, repeatable=["refund"]).escalate


def test_a_look_up_may_repeat():
    assert not decide(call("lookup", order="A"), LOOK).escalate


def test_other_words_in_a_prose_argument_do_not_hide_a_repeat():
    assert decide(refund(5, note="again"), FIVE, prose={"refund": ["note"]}).escalate


@pytest.mark.parametrize(("history", "is_held"), [([], True), ([user("Yes, 5.")], False)])
def test_a_held_step_that_is_tried_again_is_not_cleared_by_a_luckier_draw(history, is_held):
    steps = iter([{refund(n): 0.25 for n in range(4)}, refund(5)])
    guard = Guard(ScriptedModel(lambda prompt: next(steps)))
    assert guard.decide(ASK, TOOLS, conversation_id="c").escalate
    assert guard.decide([*ASK, *history], TOOLS, conversation_id="c").escalate is is_held
