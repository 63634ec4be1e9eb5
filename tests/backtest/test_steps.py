import pytest

from agentguard import InputError
from agentguard.backtest import all_tools
from testkit.rules import answered, logged, refund_log
from testkit.shop import TOOLS


def test_a_step_sees_the_instructions_and_what_came_before_it(steps):
    assert [m["role"] for m in steps[1].messages] == ["system", "user", "assistant", "tool"]


def test_logged_instructions_are_not_replaced(steps_of):
    log = logged("c", answered("act", "ok")).replace('"user"', '"system"')
    assert steps_of(log, instructions="Other.")[0].messages[0]["content"] == "Help."


def test_tools_are_inferred_from_the_calls(steps):
    assert all_tools(steps).schemas["refund"]["properties"].keys() == {"order", "amount"}


def test_a_conversations_own_tools_outrank_the_given_ones(steps_of):
    assert (
        steps_of(logged("c", answered("act", "ok"), tools=TOOLS), [{"name": "x"}])[0].tools == TOOLS
    )


def test_a_limit_counts_conversations(steps_of):
    assert len({step.conversation.id for step in steps_of(refund_log(), limit=3)}) == 3


@pytest.mark.parametrize(
    ("log", "problem"), [(refund_log() + "{", "log.jsonl:5"), (logged("c"), "no assistant message")]
)
def test_unusable_traces_are_an_error(steps_of, log, problem):
    with pytest.raises(InputError, match=problem):
        steps_of(log)
