import pytest

from agentguard import InputError
from agentguard.analysis import analyze
from agentguard.store.analyses import merge_goal, rename_goal
from agentguard.traces import Conversation
from testkit.analyses import agreement, analysed, goal_of
from testkit.chats import support_logs, user

GOALS = ("refund", "delivery", "password")


def test_requests_with_no_words_get_a_goal(lite):
    logs = [Conversation(str(n), [user("?" * n)]) for n in range(1, 20)]
    assert len(analysed(lite, logs).conversations) == 19


def test_goals_keep_their_ids_and_names_and_a_new_one_is_noticed(store):
    first = analysed(store, support_logs())
    refund, delivery, password = (
        goal_of(first, f"{name}-1") for name in ("refund", "delivery", "password")
    )
    rename_goal(store.database, refund, "Money back")
    merge_goal(store.database, delivery, password)
    second = analysed(store, support_logs(12, ["weather", "refund"], start=100))
    (new,) = [goal for goal in second.goals if goal.is_new]
    assert (new.conversations, second.alerts) == (12, [f"A new goal appeared: {new.name}."])
    third = analyze(store, refit=True)
    for analysis in (second, third):
        ids = [goal_of(analysis, id) for id in ("refund-101", "delivery-1", "weather-101")]
        assert ids == [refund, password, new.id]
        assert "Money back" in [goal.name for goal in analysis.goals]


def test_a_request_that_many_send_word_for_word_is_a_goal(lite):
    same = [Conversation(f"same-{n}", [user("Talk about volcanoes")]) for n in range(20)]
    assert agreement(analysed(lite, support_logs() + same)) == 1


def test_a_refit_moves_no_conversation_out_of_a_renamed_or_merged_goal(lite):
    first = analysed(lite, support_logs(12))
    refund, delivery, password = (goal_of(first, f"{g}-1") for g in GOALS)
    rename_goal(lite.database, refund, "Money back")
    merge_goal(lite.database, delivery, password)
    doubled = analysed(lite, support_logs(30, [*GOALS, "weather"], start=100))
    found = {(f.id.partition("-")[0], f.goal) for f in doubled.conversations}
    kept = {("refund", refund), ("delivery", password), ("password", password)}
    assert {pair for pair in found if pair[0] != "weather"} == kept


def test_two_goals_cannot_share_a_name(lite):
    one, other, _ = analysed(lite, support_logs(8)).goals
    with pytest.raises(InputError, match="Another goal has that name"):
        rename_goal(lite.database, one.id, other.name.upper())


def test_bare_greetings_are_set_apart_and_ranked_last(lite):
    greetings = [Conversation(f"hello-{n}", [user("Hello!")]) for n in range(9)]
    last = analysed(lite, support_logs(8) + greetings).goals[-1]
    assert (last.id, last.name, last.conversations) == (0, "No request", 9)
