import multiprocessing
import resource
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

from agentguard import Guard, ScriptedModel, Store
from agentguard.models import Prompt
from agentguard.recording import writer
from agentguard.traces import Step
from agentguard.traces.continuations import Heads
from testkit import ROOT
from testkit.chats import echo, result, says, talk, texts, user, write_many
from testkit.shop import ASK, TOOLS, refund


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
    first, second = talk(guard, "one", 2), talk(guard, "other", 3)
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
            "SELECT sum(length(messages) + length(steps)) FROM "
            "(SELECT messages, steps FROM transcripts UNION SELECT messages, steps FROM appended)"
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
    monkeypatch.setattr(writer, "MAX_QUEUED_BYTES", 350_000)
    guard = echo(store=lite, redact=lambda text: 1 / 0 if "boom" in text else text)
    with lite.database.exclusive():
        for opening in ("a", "boom", "c", "d", "e"):
            talk(guard, opening + " " * 100_000, 1, opening)
    assert not guard.flush()
    assert (sorted(lite.ids()), guard.recorder.writer.lost) == (["a", "c"], 3)
    assert "the queue is full" in caplog.text


def test_a_step_that_the_database_refuses_holds_up_no_other(store):
    guard, absurd = echo(store=store), echo().decide("x", conversation_id="refused")
    absurd.usage.samples = 10**30
    guard.recorder.record(absurd, Prompt.checked("x", None, conversation_id="refused"), "test")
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


def test_queued_steps_share_one_copy_of_their_history(lite, monkeypatch):
    monkeypatch.setattr(writer, "MAX_QUEUED_BYTES", 300_000)
    guard = echo(store=lite)
    with lite.database.exclusive():
        for _ in range(10):  # Each time a new string, as a proxy parses one for each request.
            guard.decide([user("x" * len(range(100_000)))], conversation_id="c")
    assert guard.flush()
    assert len(lite.decisions("c")) == 10
