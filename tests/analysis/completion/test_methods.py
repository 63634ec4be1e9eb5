import random

import pytest

from agentguard import ScriptedModel
from agentguard.traces import Conversation
from testkit import SMOL
from testkit.analyses import analysed, knowing
from testkit.chats import says, support_chat, support_logs, user


def test_conversations_that_just_stop_are_said_to(lite):
    rng = random.Random(0)
    words = ["red", "green", "blue", "tall", "short", "cold", "warm", "old", "new"]
    logs = [
        Conversation(
            str(n),
            [
                m(" ".join(rng.choices(words, k=4)))
                for _ in range(rng.randint(3, 9))
                for m in (user, says)
            ],
        )
        for n in range(80)
    ]
    assert "no recognisable ending" in analysed(lite, logs).notes[0]


def test_a_judge_says_which_are_complete(lite):
    judged = analysed(lite, support_logs(3), model=ScriptedModel(knowing), completion="judge")
    assert {f.id for f in judged.conversations if not f.complete} == {
        "refund-0",
        "password-0",
        "delivery-0",
    }


@pytest.mark.slow
def test_an_adapter_learns_the_end_tag():
    from agentguard.analysis.completion.end_tag import EndTagModel

    model, whole = EndTagModel(SMOL, window=16), support_chat("refund", 99).messages
    before = model.probability(whole)
    model.fit([c.messages for c in support_logs(9, ["refund"], start=1)], epochs=2)
    assert model.probability(whole) > max(0.5, before)
    assert model.probability(whole[:5]) < 0.1
    assert "END" not in model.work_left(whole[:5], 4) != ""
