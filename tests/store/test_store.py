import json
import multiprocessing
import re
import resource
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from agentguard import Guard, InputError, ReviewQueue, ScriptedModel, Store, StoreError
from agentguard._internal.flow import run
from agentguard.models import Prompt
from agentguard.recording import writer
from agentguard.store import schema
from agentguard.store.cache import Cache
from agentguard.traces import Conversation, Masker, Step
from agentguard.traces.continuations import Heads
from testkit import ROOT
from testkit.chats import echo, result, says, support_logs, talk, texts, user, write_many
from testkit.cli import AGENTGUARD, agentguard
from testkit.shop import ASK, TOOLS, refund
from testkit.stores import KEY, raw


def test_the_migrations_build_the_schema_and_a_newer_store_is_refused(store, location):
    with store.database.transaction() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": "agentguard_version"}
        )
        assert compare_metadata(context, schema.metadata) == []
        connection.exec_driver_sql("UPDATE agentguard_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="newer agentguard"):
        Store(location).ids()


def test_only_its_owner_can_read_the_file_and_no_password_is_shown(lite):
    lite.add(support_logs(1))
    assert {file.stat().st_mode & 0o777 for file in lite.database.path.parent.glob("lite.db*")} == {
        0o600
    }
    with pytest.raises(StoreError) as caught:
        Store(f"postgresql://me:hunter2@/db?host={lite.database.path.parent}").ids()
    assert "hunter2" not in str(caught.value)
    with pytest.raises(InputError, match="URL is malformed"):
        Store("postgresql://me:hunter2/db")


def test_steps_are_stored_with_their_candidates_and_tree(store):
    guard = Guard(
        ScriptedModel({refund(5): 0.6, refund(6): 0.4}), store=store, seed=0, agent_version="v1"
    )
    decision = guard.decide(ASK, TOOLS, conversation_id="c")
    original = decision.model_copy(deep=True)
    decision.action.tool_calls[0].arguments["amount"] = "changed afterwards"
    assert guard.flush()
    assert store.decisions("c") == [original]
    assert (store.get("c").extras["tools"], store.get("c").version) == (TOOLS, "v1")


def test_steps_with_no_id_are_joined_even_across_processes(store, monkeypatch):
    guard = echo(store=store)
    first, second = talk(guard, "same", 2), talk(guard, "same", 3)
    guard.flush()
    monkeypatch.setattr("agentguard.recording.recorder._heads", Heads())
    guard.decide([*first, user("elsewhere")])
    guard.flush()
    expected = [
        [m["content"] for m in second],
        [*(m["content"] for m in first), "elsewhere", "reply 5"],
    ]
    assert list(map(texts, store.conversations())) == expected
    assert [len(store.decisions(id)) for id in store.ids()] == [3, 3]


def test_the_variable_turns_it_on_and_a_history_is_stored_once(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTGUARD_STORE", str(tmp_path / "s.db"))
    guard = echo()
    talk(guard, "x" * 2000, 40, "long")
    guard.flush()
    with Store().database.transaction() as connection:
        size = connection.exec_driver_sql(
            "SELECT length(messages) + length(steps) FROM transcripts"
        ).scalar()
    assert 80_000 < size < 95_000
    assert echo(store=False).recorder.store is None


def test_a_step_costs_twice_as_much_in_a_conversation_twice_as_long(lite):
    def peak(size):
        messages = [(user, says)[at % 2](str(at)) for at in range(size)]
        *earlier, last = (
            Step(str(at), "model", "", at, at, [], messages[:at], [messages[at]], str(size))
            for at in range(1, size, 2)
        )
        lite.add_masked(earlier)
        tracemalloc.start()  # Unlike time, this is the same on a busy machine.
        try:
            lite.add_masked([last])
            held = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert lite.get(str(size)).messages == messages
        return held

    _, small, large = map(peak, (4, 1000, 2000))
    assert large < 2.3 * small


def test_an_action_that_a_reviewer_changed_gives_way_to_what_ran(lite):
    guard = Guard(ScriptedModel({refund(n): 0.25 for n in range(4)}, "Done."), store=lite)
    edited = guard.decide(ASK, TOOLS).action.to_message()
    edited["tool_calls"][0]["function"]["arguments"] = '{"order": "A", "amount": 99}'
    history = [*ASK, edited, result("ok", edited["tool_calls"][0]["id"])]
    guard.decide(history, TOOLS)
    guard.flush()
    assert [c.messages for c in lite.conversations()] == [[*history, says("Done.")]]


def test_eight_processes_lose_nothing_and_flush_as_they_exit(location):
    context = multiprocessing.get_context("spawn")
    children = [context.Process(target=write_many, args=(location, f"p{n}")) for n in range(8)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    store = Store(location)
    assert sorted(len(c.messages) for c in store.conversations()) == [10] * 40 + [16]
    assert sum(len(store.decisions(id)) for id in store.ids()) == 208


def test_a_kill_during_an_import_leaves_it_whole(store, location, tmp_path):
    logs = support_logs(3000)
    (tmp_path / "in.jsonl").write_text("\n".join(json.dumps(c.to_json()) for c in logs))
    with subprocess.Popen(
        [*AGENTGUARD, "import", tmp_path / "in.jsonl", "--store", location]
    ) as child:
        while not store.ids() and child.poll() is None:
            time.sleep(0.01)
        child.kill()
    kept = list(store.conversations())
    assert kept == logs[: len(kept)] != logs
    assert store.import_files(tmp_path / "in.jsonl").new_conversations == len(logs) - len(kept)


def test_a_kill_during_recording_leaves_every_step_with_its_messages(store, location):
    code = f"import testkit.chats as c\ng = c.echo(store={location!r})\n"
    code += "for n in range(10**5): c.talk(g, 'x', 4, str(n))"
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT) as child:
        while len(store.ids()) < 20 and child.poll() is None:
            time.sleep(0.01)
        child.kill()
    assert child.returncode == -signal.SIGKILL
    assert all(len(c.messages) == 2 * len(store.decisions(c.id)) for c in store.conversations())


def test_steps_wait_while_the_database_is_down(postgres, caplog):
    store = Store(postgres.new_database())
    guard = echo(store=store)
    talk(guard, "before", 1, "a")
    guard.flush()
    postgres.stop()
    try:
        assert len(talk(guard, "during", 3, "b")) == 6
        assert not guard.flush(0.5)
    finally:
        postgres.start()
    assert guard.flush()
    assert len(store.get("b").messages) == 6
    assert "the agent goes on" in caplog.text


def test_a_full_disk_stops_neither_the_agent_nor_its_exit(lite):
    lite.ids()

    def fill():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    code = f"import testkit.chats as c\ng = c.echo(store={lite.location!r})\n"
    code += "print(len(c.talk(g, 'x' * 9000, 9, 'a')))"
    done = subprocess.run(
        [sys.executable, "-Bc", code],
        cwd=ROOT,
        preexec_fn=fill,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, "18\n")
    assert "steps have not been stored" in done.stderr


def test_an_overflow_and_a_failing_redactor_are_counted(lite, monkeypatch, caplog):
    monkeypatch.setattr(writer, "MAX_QUEUED", 3)
    guard = echo(store=lite, redact=lambda text: 1 / 0 if "boom" in text else text)
    with lite.database.exclusive():
        for opening in ("a", "boom", "c", "d", "e"):
            talk(guard, opening, 1, opening)
    assert not guard.flush()
    assert (sorted(lite.ids()), guard.recorder.writer.lost) == (["a", "c"], 3)
    assert "the queue is full" in caplog.text


def test_a_step_that_the_database_refuses_holds_up_no_other(store):
    def absurd(decision):
        decision.usage.samples = 10**30

    guard = echo(store=store)
    run(guard.step(Prompt.checked("x", None, conversation_id="refused"), amend=absurd))
    talk(guard, "x", 1, "next")
    assert not guard.flush()
    assert (store.ids(), guard.recorder.writer.lost) == (["next"], 1)


def test_a_flush_does_not_wait_for_later_steps(lite, monkeypatch):
    guard, flushed, write = echo(store=lite), threading.Event(), writer.Writer._write

    def while_another_arrives(self, batch):
        if not flushed.is_set():
            talk(guard, "x", 1, "later")
        return write(self, batch)

    monkeypatch.setattr(writer.Writer, "_write", while_another_arrives)
    talk(guard, "x", 1, "first")
    is_flushed = guard.flush()
    flushed.set()
    assert (is_flushed, "first" in lite.ids(), guard.flush()) == (True, True, True)


def test_a_writer_that_vanishes_in_its_turn_is_cut_off(postgres):
    with Store(postgres.new_database()).database.exclusive() as connection:
        limits = ("lock_timeout", "idle_in_transaction_session_timeout")
        assert {connection.exec_driver_sql(f"SHOW {name}").scalar() for name in limits} == {"1min"}


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"use {KEY}.", "use [secret]."),
        (f'{{"log": "a\\n{KEY}"}}', '{"log": "a\\n[secret]"}'),
        ("Authorization: Bearer abc123def456", "Authorization: Bearer [secret]"),
        ("postgres://me:p@ss@db/x", "postgres://me:[secret]@db/x"),
        ('{"password": "two words", "a": 1}', '{"password": "[secret]", "a": 1}'),
        ("DB_PASSWORD=x7; ls", "DB_PASSWORD=[secret]; ls"),
        ("my password is hunter2", "my password is [secret]"),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY----- ok", "[secret] ok"),
        (
            "**Password:** hunter2 and SLACK_TOKEN=abc",
            "**Password:** [secret] and SLACK_TOKEN=[secret]",
        ),
        (
            'password  = "x y"; pwd=z; token: a1b2',
            'password  = "[secret]"; pwd=[secret]; token: [secret]',
        ),
        ("password: swordfish\nCookie: id=4; b=5", "password: [secret]\nCookie: [secret]"),
        ("Reset your password: click the link. Your passcode is 6 digits.", None),
        ("http://localhost:8080?to=a@b.example", None),
        ("my password is wrong", None),
        ("a task-force of the bearer company, max_tokens: 50", None),
        ("mail jo@example.com", None),
    ],
)
def test_credentials_are_masked_by_default(text, masked):
    assert Masker().text(text) == Masker().text(masked or text) == (masked or text)


def test_personal_data_is_masked_on_request():
    text = "jo.b+x@mail.example.org, +44 20 7946 0958, (555) 010-1234, "
    text += "4111 1111 1111 1111 12/26, 12 Elm Street, Apt 3, "
    text += "DE89 3704 0044 0532 0130 00, 192.0.2.7; order 4111111111111112 of 2026-01-02 for 12.50"
    assert Masker("personal").text(text) == (
        "[email], [phone], [phone], [card] 12/26, [address], [iban], [ip]; "
        "order 4111111111111112 of 2026-01-02 for 12.50"
    )
    with pytest.raises(InputError, match="redact is"):
        Masker("personnel")


def test_masking_covers_messages_candidates_and_trees_but_not_the_action(lite):
    script = {
        refund(5, note="jo.bloggs@example.com"): 0.6,
        refund(5, note="jo.bloggs@example.org"): 0.4,
    }
    guard = Guard(
        ScriptedModel(script), store=lite, redact="personal", audit_rate=1, policy="greedy"
    )
    decision = guard.decide(
        [user(f"I am jo.bloggs@example.com, {KEY}")], TOOLS, conversation_id="jo.bloggs@example.com"
    )
    guard.flush()
    lite.set_outcomes({"jo.bloggs@example.com": True})
    assert len(ReviewQueue(lite).of_conversation("jo.bloggs@example.com")) == 1
    assert decision.action.tool_calls[0].arguments["note"] == "jo.bloggs@example.com"
    assert b"[email]" in raw(lite)
    assert b"bloggs" not in raw(lite)
    assert KEY.encode() not in raw(lite)
    assert lite.delete("jo.bloggs@example.com") == 1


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


def talk_and_fork(location):
    guard = echo(store=location)
    talk(guard, "x", 1, "parent")
    guard.flush()
    child = multiprocessing.get_context("fork").Process(target=talk, args=(guard, "y", 1, "child"))
    child.start()
    child.join()
    assert child.exitcode == 0


def test_a_forked_child_writes_only_its_own_steps(lite):
    # From a new process, since Ray, which other tests start, does not survive a fork.
    parent = multiprocessing.get_context("spawn").Process(
        target=talk_and_fork, args=[lite.location]
    )
    parent.start()
    parent.join()
    assert (lite.ids(), parent.exitcode) == (["parent", "child"], 0)
