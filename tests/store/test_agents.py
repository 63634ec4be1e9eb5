from agentguard.store.agents import name_imported, names
from agentguard.traces import Step
from testkit.chats import says, user
from testkit.dashboard import record_audit


def test_a_conversation_that_is_handed_on_belongs_to_both_agents(lite):
    first = record_audit(lite, "shared", agent="billing")
    record_audit(lite, "shared", agent="returns")
    assert lite.ids(agent="billing") == lite.ids(agent="returns") == ["shared"]
    assert [decision.id for decision in lite.decisions("shared", agent="billing")] == [first]


def test_no_name_is_left_behind_by_a_conversation_that_was_joined_to_another(lite):
    lite.add([Step("1", "model", "trace", 1, 2, [], [user("hi")], [says("Hello!")])])
    name_imported(lite.database, ["trace"], "billing")
    assert names(lite.database) == ["billing"]
    lite.add([Step("root", "mark", "trace", session="named")])
    assert lite.delete("named") == 1
    assert names(lite.database) == []
