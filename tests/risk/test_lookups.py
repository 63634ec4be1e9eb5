import pytest

from agentguard import Guard, ScriptedModel
from agentguard.risk.lookups import UsualLookups
from testkit.chats import calls, result, user
from testkit.orders import READ_ONLY, TOOLS

ASK = [user("Cancel order W1.")]
LOOK_UP = [calls("get_order", order_id="W1"), result('{"order_id": "W1"}')]
FAILED = [calls("get_order", order_id="W1"), result("Error: no such order")]
CANCEL = [calls("cancel_order", order_id="W1"), result("Done.")]


def learned(with_look_up, without):
    conversations = [ASK + LOOK_UP + CANCEL] * with_look_up + [ASK + CANCEL + LOOK_UP] * without
    return UsualLookups.learn(conversations, READ_ONLY)


def test_a_look_up_that_nearly_always_comes_first_is_learned():
    assert learned(19, 1).before == {"cancel_order": {"get_order": 0.95}}


@pytest.mark.parametrize(("with_look_up", "without"), [(17, 3), (19, 0)])
def test_a_loose_habit_or_a_rare_tool_sets_no_custom(with_look_up, without):
    assert learned(with_look_up, without).before == {}


def test_one_long_conversation_sets_no_custom():
    assert UsualLookups.learn([ASK + LOOK_UP + CANCEL * 50], READ_ONLY).before == {}


@pytest.mark.parametrize(("before", "held"), [([], True), (FAILED, True), (LOOK_UP, False)])
def test_as_a_check_it_holds_a_write_whose_look_up_has_not_succeeded(before, held):
    model = ScriptedModel(lambda _: ScriptedModel.call("cancel_order", order_id="W1"))
    decision = Guard(model, read_only=READ_ONLY, verify=learned(19, 1)).decide(ASK + before, TOOLS)
    assert (decision.escalate, "get_order comes before" in decision.reason) == (held, held)
