"""What a user stored with the first release opens whole, and its paused threads go on."""

import gzip
import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sql
from alembic import command, config
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from agentguard import Guard, InputError, ReviewQueue, ScriptedModel, Store, calibrate
from agentguard.cases import add_cases
from agentguard.report import build_report
from agentguard.store.listing import Filter, list_conversations
from agentguard.store.search import Query
from agentguard_langgraph import GuardedChatModel, resume
from agentguard_langgraph.pending import Pending
from testkit.agents import Shop
from testkit.dashboard import text_of_page
from testkit.shop import refund

HERE = Path(__file__).parent


def restored(name, folder):
    path = folder / f"released-{name}.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(gzip.decompress((HERE / f"{name}.sql.gz").read_bytes()).decode())
    return path


@pytest.fixture
def old_store(location, tmp_path):
    """The released store's rows under revision 0001, on each kind of database."""
    source = sql.create_engine(f"sqlite:///{restored('store', tmp_path)}")
    url = location.replace("postgresql:", "postgresql+psycopg:")
    target = sql.create_engine(url if "://" in url else f"sqlite:///{url}")
    tables = sql.MetaData()
    with source.begin() as reading, target.begin() as writing:
        settings = config.Config(attributes={"connection": writing})
        settings.set_main_option("script_location", "agentguard.store:migrations")
        command.upgrade(settings, "0001")
        tables.reflect(writing)
        for table in tables.tables.values():
            writing.execute(table.delete())
            if rows := reading.execute(table.select()).mappings().all():
                writing.execute(table.insert(), rows)
        # The pauses must not expire as these files grow old.
        reviews = tables.tables["reviews"]
        is_open = reviews.c.conversation.in_(["waiting", "decided"])
        writing.execute(reviews.update().where(is_open).values(deadline=time.time() + 3600))
    source.dispose()
    target.dispose()
    with closing(Store(location)) as store:
        yield store


@pytest.fixture
def old_agent(old_store, tmp_path):
    with SqliteSaver.from_conn_string(str(restored("threads", tmp_path))) as saver:
        model = GuardedChatModel(ScriptedModel(refund(99), "Done."))
        shop = Shop(model, checkpointer=saver, store=old_store)
        yield shop
        shop.middleware[0].guard.flush()


def thread(id):
    return {"configurable": {"thread_id": id}}


def test_every_conversation_and_decision_is_still_there(old_store):
    assert len(old_store.ids()) == 54
    (decision,) = old_store.decisions("waiting")
    assert (decision.outcome, decision.escalate, decision.settings["k"]) == ("ask", True, 10)


@pytest.mark.parametrize(
    ("conversation", "status", "outcome"),
    [
        ("waiting", "pending", None),
        ("decided", "decided", None),
        ("delivered", "delivered", "unknown"),
        ("expired", "expired", "did not run"),
        ("c0", "audit", "unknown"),
    ],
)
def test_each_review_keeps_its_state(old_store, conversation, status, outcome):
    (item,) = ReviewQueue(old_store).of_conversation(conversation)
    assert (item.status, item.outcome) == (status, outcome)


def test_its_conversations_can_be_searched(old_store):
    words = old_store.get("waiting").messages[0]["content"].upper()
    rows, _ = list_conversations(old_store.database, Filter(Query(words)), 0, 100)
    assert "waiting" in [row["id"] for row in rows]


def test_its_waiting_review_has_a_card(old_store):
    text = text_of_page(old_store, "/inbox")
    assert f"The user asked {old_store.get('waiting').messages[0]['content']}" in text


def test_its_labels_give_the_same_calibration(old_store):
    released = json.loads((HERE / "calibration.json").read_text())
    made = calibrate(old_store, 0.05)
    assert (made.threshold, made.labels) == (released["threshold"], released["labels"])


@pytest.mark.parametrize(("chance", "escalates"), [(0.95, False), (0.8, True)])
def test_its_calibration_still_sets_the_threshold(chance, escalates):
    model = ScriptedModel({refund(5): chance, refund(6): 1 - chance})
    guard = Guard(model, seed=0, calibration=HERE / "calibration.json")
    assert guard.decide("Go.", [{"name": "refund"}]).escalate is escalates


def test_a_verdict_from_before_the_upgrade_is_what_runs(old_agent, old_store):
    resume(old_agent.graph, thread("decided"), old_store)
    assert old_agent.ran == [("A", 9)]


def test_a_paused_thread_takes_a_verdict_from_the_queue(old_agent, old_store):
    queue = ReviewQueue(old_store)
    id = queue.decide(queue.pending()[0].id, "approve", reviewer="support").id
    resume(old_agent.graph, thread("waiting"), old_store)
    assert (old_agent.ran, queue.get(id).outcome) == ([("A", 5)], "ran")


@pytest.mark.parametrize(("id", "ran"), [("waiting", [("A", 5)]), ("expired", [])])
def test_a_paused_thread_takes_the_applications_verdict(old_agent, id, ran):
    old_agent.graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread(id))
    assert old_agent.ran == ran


def test_a_paused_decision_keeps_every_field():
    stored = json.loads((HERE / "pause.json").read_text())
    opened = Pending.load(stored).model_dump(mode="json")
    assert (opened["messages"], opened["tools"]) == (stored["messages"], stored["tools"])
    renamed = opened["decision"] | {"version": 1, "sampling": opened["decision"]["settings"]}
    renamed["usage"] = {name: renamed["usage"][name] for name in stored["decision"]["usage"]}
    assert {name: renamed[name] for name in stored["decision"]} == stored["decision"]


def test_a_call_that_a_paused_decision_had_seen_rejected_is_blocked():
    stored = json.loads((HERE / "pause.json").read_text()) | {"repeats": [1]}
    decision = Pending.load(stored).decision
    assert (decision.blocked_calls, decision.calls_to_review) == ([0], [])


def test_a_paused_decision_from_a_newer_release_is_refused():
    with pytest.raises(InputError, match="upgrade agentguard"):
        Pending.load(json.loads((HERE / "pause.json").read_text()) | {"version": 3})


def test_the_report_counts_its_steps_and_verdicts_once(old_store):
    recorded = sum(len(old_store.decisions(id)) for id in old_store.ids())
    report = build_report(old_store)
    total = report.enforced.total
    assert (report.enforced.steps, report.left_out) == (recorded, 0)
    assert (total.escalated, total.waiting, total.expired) == (4, 1, 1)
    assert (total.caught + total.false_alarms, total.misses.labelled) == (2, 50)
    assert build_report(old_store) == report


def test_a_report_that_must_be_quick_says_what_it_left_out(old_store, monkeypatch):
    monkeypatch.setattr("agentguard.report.earlier._BATCH", 9)
    report = build_report(old_store, catch_up=False)
    assert report.left_out > 0
    assert "Run `agentguard report` once" in report.notes[0]


def test_its_reviews_become_cases(old_store, tmp_path):
    cases = add_cases(tmp_path / "cases.json", old_store).cases
    assert "audited right" in {case.review for case in cases}
