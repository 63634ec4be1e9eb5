"""A step that only adds to its conversation is appended, and gives what assembling would give."""

import random
import time
import tracemalloc
from dataclasses import replace

import pytest

from agentguard import Guard, ScriptedModel
from agentguard.models import Prompt
from agentguard.recording.histories import Histories
from agentguard.store import schema
from agentguard.store.conversations import read_one
from agentguard.store.listing import Filter, list_conversations
from agentguard.traces import Step
from agentguard.traces.assembler import assemble
from testkit.chats import calls, echo, result, says, talk, texts, user


def rows_of(store, table):
    with store.database.transaction() as connection:
        return connection.execute(table.select()).all()


def agent_run(guard, rng, id):
    """Take steps with tools, retries, edits, trimming and rewinds, and return them as `Step`s."""
    history, steps = [user("start")], []
    for turn in range(1, 16):
        system = [{"role": "system", "content": f"Part {turn // 6}"}]
        answer = rng.choice([says("ok"), says(f"a{turn}"), calls("f", f"c{turn}", n=turn % 2)])
        decision = guard.check([*system, *history], answer, [{"name": "f"}], conversation_id=id)
        answer = decision.action.to_message()
        steps.append(Step(decision.id, "model", "", turn, None, system, list(history), [answer]))
        event = rng.choice(["retry", "edit", "trim", "rewind", *["go on"] * 10])
        if event != "retry":
            answer = says("edited") if event == "edit" else answer
            replies = [result(f"r{turn}", call["id"]) for call in answer.get("tool_calls") or ()]
            history = [*history, answer, *(replies or [user(rng.choice(["yes", f"u{turn}"]))])]
        history = {"trim": history[-3:], "rewind": history[:3]}.get(event, history)
        if rng.random() < 0.7:
            guard.flush()
    return steps


def test_appending_gives_the_same_messages_and_places_as_assembling(store):
    guard = Guard(store=store)
    for seed in range(25 if store.database.path else 4):
        steps = agent_run(guard, random.Random(seed), str(seed))
        assert guard.flush()
        stored = read_one(store.database, str(seed))
        conversation, places = stored.conversation, stored.places()
        assert (conversation.messages, places) == assemble(steps)
    assert rows_of(store, schema.appended)


def test_a_step_in_a_long_conversation_handles_only_what_it_adds(lite):
    masked = []
    guard = echo(store=lite, redact=lambda text: masked.append(text) or text)
    history = [(user, says)[at % 2](f"{at} {'x' * 30_000}") for at in range(101)]
    history += [guard.decide(history, conversation_id="c").action.to_message(), user("thanks")]
    guard.flush()
    masked.clear()
    tracemalloc.start()
    try:
        guard.recorder.record(*last_step(history), "test")
        guard.flush()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000  # The conversation has three times that.
    assert "thanks" in masked
    assert max(map(len, masked)) < 1000
    assert texts(lite.get("c"))[-2:] == ["thanks", "reply 1"]


def last_step(history):
    decision = echo().decide("x", conversation_id="c")
    return decision, Prompt(history, conversation_id="c")


def test_appended_steps_update_the_list_and_are_deleted_with_the_conversation(store):
    history = []
    for version in ("v1", "v2"):
        guard, tools = echo(store=store, agent_version=version), [{"name": version}]
        history.append(user(version))
        history.append(guard.decide(history, tools, conversation_id="c").action.to_message())
        guard.flush()
    (row,), _ = list_conversations(store.database, Filter(), 0, 9)
    assert (row["opening"], row["size"], row["version"]) == ("v1 · v2", 4, "v2")
    assert store.get("c").extras["tools"][0]["function"]["name"] == "v2"
    assert len(rows_of(store, schema.appended)) == store.delete("c") == 1
    assert rows_of(store, schema.appended) == []


def test_a_message_that_the_application_changes_later_is_stored_as_it_was_sent(lite):
    guard, parts = echo(store=lite), [{"type": "text", "text": "sent"}]
    with lite.database.exclusive():
        guard.decide([user(parts)], conversation_id="c")
        parts[0]["text"] = "changed"
    guard.flush()
    assert texts(lite.get("c"))[0] == "sent"


@pytest.mark.parametrize(
    ("window", "is_one_host"), [(99, True), (3, True), (1, True), (99, False), (3, False)]
)
def test_a_clock_that_is_behind_leaves_the_order_as_it_was(lite, monkeypatch, window, is_one_host):
    guard = Guard(ScriptedModel(lambda prompt: f"to {prompt.messages[-1]['content']}"), store=lite)
    real, chat, ids = time.time, [], []
    for turn in range(6):
        monkeypatch.setattr(time, "time", lambda turn=turn: real() - 30 * (turn >= 3))
        if not is_one_host:
            guard.recorder.writer._histories = Histories()
        chat.append(user(str(turn)))
        decision = guard.decide(chat[-window:], conversation_id="c")
        chat.append(decision.action.to_message())
        ids.append(decision.id)
        guard.flush()
    assert lite.get("c").messages == chat
    assert [decision.id for decision in lite.decisions("c")] == ids


def test_a_span_joins_a_conversation_that_has_appended_steps(lite):
    guard = echo(store=lite)
    history = talk(guard, "x", 1, "c")
    guard.flush()
    history += [user("more"), says("reply 3")]
    guard.decide(history[:-1], conversation_id="c")
    guard.flush()
    later = Step("s", "model", "t", time.time() + 1, None, [], [*history, user("q")], [says("a")])
    lite.add([replace(later, session="c")])
    assert lite.get("c").messages == [*history, user("q"), says("a")]
