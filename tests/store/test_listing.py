import pytest

from agentguard import InputError, ReviewQueue
from agentguard.store.analyses import merge_goal, save_analysis
from agentguard.store.listing import Filter, list_conversations
from agentguard.store.search import Query
from agentguard.traces import Conversation
from testkit.chats import echo, talk, user
from testkit.dashboard import queue_refunds, record_audit


def ids(store, **wanted):
    return {row["id"] for row in list_conversations(store.database, Filter(**wanted), 0, 50)[0]}


def add(store, *names, **settings):
    store.add((Conversation(name, [user("Hi")]) for name in names), **settings)


def analysed(store, **statuses):
    """Save an analysis in which each conversation has a goal of its own, numbered from 1."""
    goals = [{"id": at, "name": id, "shape": {}} for at, id in enumerate(statuses, 1)]
    found = [{"id": g["name"], "goal": g["id"], "status": statuses[g["name"]]} for g in goals]
    save_analysis(store.database, goals, found, {})


@pytest.mark.parametrize(("offset", "shown"), [(0, ["c", "b"]), (2, ["a"]), (4, [])])
def test_every_page_has_the_total(store, offset, shown):
    add(store, "a", "b", "c")
    for wanted in (Filter(), Filter(Query("hi"))):
        rows, total = list_conversations(store.database, wanted, offset, 2)
        assert ([row["id"] for row in rows], total) == (shown, 3)


def test_a_mark_can_be_changed_and_removed(store):
    add(store, "a", "b")
    for success, failed, fine in [
        (False, {"a"}, set()),
        (True, set(), {"a"}),
        (None, set(), set()),
    ]:
        store.mark("a", success)
        assert (ids(store, success=False), ids(store, success=True)) == (failed, fine)
    assert store.outcomes() == {}


def test_an_unknown_conversation_cannot_be_marked(lite):
    with pytest.raises(InputError, match="no conversation 'x'"):
        lite.mark("x", False)


def test_an_outcome_that_came_before_its_conversation_is_listed(store):
    store.set_outcomes({"jo@example.com": False, "recorded": False})
    add(store, "jo@example.com", redact="personal")
    talk(guard := echo(store=store), "Hi", 1, "recorded")
    guard.flush()
    assert ids(store, success=False) == set(store.ids())


def test_a_wrong_audit_is_a_failure_until_an_operator_says_otherwise(store):
    ReviewQueue(store).label(record_audit(store, "a"), False, reviewer="Ann")
    assert ids(store, success=False) == {"a"}
    store.mark("a", True)
    assert ids(store, success=False) == set()


def test_waiting_means_in_the_inbox_now(store):
    queue_refunds(store, "A", "B")
    analysed(store, A="waiting", B="finished")
    ReviewQueue(store).decide(ReviewQueue(store).pending()[0].id, "reject", reviewer="Ann")
    listed = [ids(store, status=status) for status in ("waiting", "ongoing", "finished")]
    assert listed == [{"B"}, {"A"}, set()]


def test_a_merged_goal_stands_for_the_goal_that_it_joined(store):
    add(store, "a", "b")
    analysed(store, a="finished", b="finished")
    merge_goal(store.database, 1, 2)
    assert ids(store, goal=1) == {"a", "b"}
