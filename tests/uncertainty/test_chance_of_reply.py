"""When tools are offered, the choice between calling one and replying has its own probability."""

import pytest

from agentguard import Guard, ScriptedModel
from testkit.shop import ASK, TOOLS, refund

MOSTLY_REPLIES = {"No can do.": 0.3, "Sorry, no.": 0.25, "I cannot.": 0.2, refund(5): 0.25}


def decide(step, tools=TOOLS, logprobs=True, **settings):
    return Guard(ScriptedModel(step, logprobs=logprobs), seed=0, k=40, **settings).decide(
        ASK, tools
    )


def no_tool(decision):
    return [signal.value for signal in decision.signals if signal.name == "no_tool"]


def share_of_replies(decision):
    return sum(c.count for c in decision.candidates if not c.action.tool_calls) / 41


def test_an_unguarded_reply_is_as_sure_as_all_replies_together():
    assert decide(MOSTLY_REPLIES).confidence == pytest.approx(0.75)


def test_a_guarded_reply_is_only_as_sure_as_its_own_words():
    assert decide(MOSTLY_REPLIES, guard_replies=True).confidence == pytest.approx(0.3)


def test_without_tools_a_reply_is_only_as_sure_as_its_own_words():
    decision = decide({"Yes": 0.6, "No": 0.4}, None, guard_replies=False)
    assert decision.confidence == pytest.approx(0.6)


def test_without_probabilities_the_replies_vote_together():
    decision = decide(MOSTLY_REPLIES, logprobs=False)
    assert decision.confidence == pytest.approx(share_of_replies(decision))


def test_words_that_may_lead_to_a_call_do_not_count_as_a_reply():
    decision = decide({refund(5): 0.6, f"Let me see. {refund(5)}": 0.4})
    assert no_tool(decision) == []


def test_a_reply_that_opens_like_a_call_is_counted_by_votes():
    decision = decide({refund(5): 0.7, "<b>No.</b>": 0.3})
    assert no_tool(decision) == [pytest.approx(share_of_replies(decision))]


@pytest.mark.parametrize(("chance", "signalled"), [(0.2, [0.2]), (0.01, [])])
def test_a_call_is_marked_if_the_model_might_well_have_replied(chance, signalled):
    decision = decide({refund(5): 1 - chance, "No tool can do that.": chance})
    assert no_tool(decision) == pytest.approx(signalled)
    assert decision.outcome == "run"


def test_a_user_can_hold_every_marked_call():
    step = {refund(5): 0.8, "No tool can do that.": 0.2}
    assert decide(step, escalate_if=lambda decision: bool(no_tool(decision))).outcome == "ask"
