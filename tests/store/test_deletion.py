import json
import re
import threading
import time
from contextlib import closing

import numpy as np
import pytest

from agentguard import Store
from agentguard.store import schema
from agentguard.store.cache import Cache
from agentguard.traces import Conversation
from testkit.chats import echo, talk, texts, user
from testkit.cli import agentguard
from testkit.stores import raw


def test_an_early_outcome_waits_under_no_readable_id_and_not_for_ever(lite, monkeypatch):
    ids = ["jo.bloggs@example.com", "jo.bloggs@example.com " + "x" * 300, "late"]
    lite.set_outcomes(dict.fromkeys(ids, False))
    lite.add([Conversation(id, [user("x")]) for id in ids[:2]], redact="personal")
    assert lite.outcomes() == dict.fromkeys(lite.ids(), False) != {}
    assert b"bloggs" not in raw(lite)
    later = time.time() + 2 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert lite.delete(older_than_days=1) == 2
    lite.add([Conversation("late", [user("x")])])
    assert lite.outcomes() == {}


def test_deleting_leaves_no_trace(store):
    guard = echo(store=store, audit_rate=1)
    talk(guard, "forgetme", 2, "gone")
    talk(guard, "keep", 1, "kept")
    guard.flush()
    assert json.loads(agentguard("delete", "gone", "--store", store.location, "--json").stdout) == {
        "deleted": 1
    }
    assert (store.ids(), store.decisions("gone")) == (["kept"], [])
    with store.database.transaction() as connection:
        assert [row.conversation for row in connection.execute(schema.reviews.select())] == ["kept"]
    assert not store.database.path or b"forgetme" not in raw(store)


def test_an_analysis_keeps_no_words_of_a_goal_that_is_deleted(store, monkeypatch):
    from agentguard.analysis import analyze
    from agentguard.analysis.goals import embeddings
    from agentguard.store.analyses import rename_goal

    topics = ["volcanoes", "refunds", "parcels"]

    def encode(texts):
        return np.array([[topic in text.lower() for topic in topics] for text in texts], "f4")

    def chats(topic):
        return [Conversation(f"{topic[0]}{n}", [user(f"About {topic}")]) for n in range(6)]

    def names():
        with store.database.transaction() as connection:
            return {row.name for row in connection.execute(schema.goals.select())}

    monkeypatch.setattr(embeddings, "encoder", lambda name: encode)
    store.add(chat for topic in topics for chat in chats(topic))
    analysis = analyze(store, embedder="made up", outcomes={"jo@example.com": True})
    rename_goal(store.database, next(g.id for g in analysis.goals if g.name == "Refunds"), "Money")
    Cache(store).put([("a model's name for it", None, b"Volcanoes")])
    store.delete(*(id for id in store.ids() if id != "p0"))
    assert names() == {"Unnamed", "Money", "Parcels"}
    assert not re.search("(?i)volcano|jo@", str(store.document("analysis")))
    assert not store.database.path or not re.search(b"(?i)volcano|jo@", raw(store))
    goals = store.document("analysis")["goals"]
    assert {id for goal in goals for id in goal["example_ids"]} <= {"p0"}
    store.add(chats("volcanoes"))
    analyze(store)
    assert names() == {"Volcanoes", "Money", "Parcels"}


def test_any_later_writer_deletes_by_age(store, location):
    store.keep_for(30)
    store.add(
        [
            Conversation(str(days), [user("x")], ended=time.time() - days * 86_400)
            for days in (29, 31)
        ]
    )
    guard = echo(store=location)
    talk(guard, "x", 1, "new")
    guard.flush()
    assert store.ids() == ["29", "new"]


@pytest.mark.parametrize("id", ["jo@example.com", None])
def test_a_queued_step_does_not_undo_a_delete_but_a_later_step_is_stored(store, id):
    guard = echo(store=store, redact="personal")
    store.ids()
    with guard.recorder.writer._changed:  # The step waits meanwhile.
        given = guard.decide("forgetme", conversation_id=id).conversation_id
        store.delete(given)
    assert (guard.flush(), store.ids()) == (True, [])
    time.sleep(0.1)
    guard.decide("I am back", conversation_id=given)
    guard.flush()
    assert texts(store.get(given)) == ["I am back", "reply 1"]


def test_a_step_that_waits_to_be_observed_does_not_undo_a_delete(lite):
    guard, deleted = echo(store=lite, mode="observe"), threading.Event()
    for _ in range(4):
        guard.observer.submit(deleted.wait)
    guard.decide("forgetme", conversation_id="c")
    lite.delete("c")
    deleted.set()
    assert (guard.flush(), lite.ids()) == (True, [])


def write_days_ahead(location, monkeypatch, days):
    """Write from a new process whose clock is that far ahead, and return the ids that are left."""
    with monkeypatch.context() as patch, closing(Store(location)) as store:
        moment = time.time() + days * 86_400
        patch.setattr(time, "time", lambda: moment)
        store.add([Conversation("latest", [user("x")])])
        return store.ids()


def test_a_clock_that_is_ahead_deletes_nothing(store, location, monkeypatch, caplog):
    store.keep_for(30)
    store.add([Conversation("today", [user("x")])])
    for days in (365, 365.5, 0, 366.5):
        assert "today" in write_days_ahead(location, monkeypatch, days)
    assert "deletion by age waits a day" in caplog.text


def test_a_store_that_was_idle_deletes_by_age_a_day_later(lite, monkeypatch):
    lite.keep_for(30)
    lite.add([Conversation("old", [user("x")])])
    left = [write_days_ahead(lite.location, monkeypatch, days) for days in (60, 61.1)]
    assert left == [["old", "latest"], ["latest"]]
