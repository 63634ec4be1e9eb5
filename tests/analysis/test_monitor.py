import pytest

from agentguard import InputError
from agentguard.analysis import Monitor
from testkit.analyses import analysed, goal_of
from testkit.chats import support_chat, support_logs, user


def test_a_live_conversation_is_scored_from_python(lite):
    with pytest.raises(InputError, match="not been analysed"):
        Monitor(lite)
    analysis = analysed(lite, support_logs())
    monitor, messages = Monitor(lite), support_chat("refund", 999).messages
    assert monitor.p_complete(messages[:6]) < 0.5 < monitor.p_complete(messages)
    assert monitor.goal(messages)[0] == goal_of(analysis, "refund-1")
    assert monitor.goal([user("Compose a sonnet about volcanoes")]) is None
