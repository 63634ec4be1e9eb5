from agentguard.analysis.briefs import brief_of
from agentguard.traces import Conversation
from testkit.chats import calls, result


def test_a_result_that_reports_no_error_is_not_one():
    results = [result('{"error": null}'), result("Failover is ready"), result("Order not found")]
    assert [brief_of(Conversation("1", [message])).errors for message in results] == [0, 0, 1]


def test_a_hand_off_is_told_by_whole_words_of_a_tools_name():
    to_people = ["transfer_to_human_agents", "escalateToHuman", "request_live_agent", "escalate"]
    names = [*to_people, "request_delivery", "transfer_personal_funds"]
    assert [n for n in names if brief_of(Conversation(n, [calls(n)])).handed_off] == to_people
