from agentguard.analysis import analyze
from agentguard.analysis.goals import embeddings
from agentguard.store.analyses import merge_goal, rename_goal
from agentguard.traces import Conversation
from testkit.analyses import agreement, analysed, goal_of
from testkit.chats import support_logs, user


def test_requests_with_no_words_get_a_goal(lite):
    logs = [Conversation(str(n), [user("?" * n)]) for n in range(1, 20)]
    assert len(analysed(lite, logs).conversations) == 19


def test_goals_keep_their_ids_and_names_and_a_new_one_is_noticed(store, monkeypatch):
    first = analysed(store, support_logs())
    refund, delivery, password = (
        goal_of(first, f"{name}-1") for name in ("refund", "delivery", "password")
    )
    rename_goal(store.database, refund, "Money back")
    merge_goal(store.database, delivery, password)
    second = analysed(store, support_logs(12, ["weather", "refund"], start=100))
    (new,) = [goal for goal in second.goals if goal.is_new]
    assert (new.conversations, second.alerts) == (12, [f"A new goal appeared: {new.name}."])
    monkeypatch.setattr(embeddings, "encoder", None)  # Everything is cached by now.
    third = analyze(store, refit=True)
    for analysis in (second, third):
        ids = [goal_of(analysis, id) for id in ("refund-101", "delivery-1", "weather-101")]
        assert ids == [refund, password, new.id]
        assert "Money back" in [goal.name for goal in analysis.goals]


def test_a_request_that_many_send_word_for_word_is_a_goal(lite):
    same = [Conversation(f"same-{n}", [user("Talk about volcanoes")]) for n in range(20)]
    assert agreement(analysed(lite, support_logs() + same)) == 1
