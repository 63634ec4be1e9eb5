"""Traces with no session id, in any order of arrival."""

import json
import random
from dataclasses import replace
from itertools import permutations

import pytest
from chats import calls, echo, otlp, result, says, span, talk, texts, user

from agentguard import ReviewQueue
from agentguard.store import schema
from agentguard.traces import Step
from agentguard.traces.joining import Heads

HELLO = [user("hi"), says("Hello!")]


def steps_of(name, messages, times):
    """Each answer is a trace of its own, and the version tells whose it is."""
    answers = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    return [
        Step(id, "model", id, time, time + 0.5, [], messages[:at], [messages[at]], version=name)
        for at, time in zip(answers, times, strict=True)
        for id in [f"{name}{at}"]
    ]


def people(rng, openings):
    times, chats, steps = rng.sample(range(1, 99), 4 * len(openings)), [], []
    for name, opening in zip("abcd", openings, strict=False):
        chat = [*opening, user(name), calls("f"), result(name), says("Done."), user("ok"), says("")]
        chats.append(chat[: rng.choice([2, 6, 8])])
        count = len(chats[-1]) // 2
        steps += steps_of(name, chats[-1], sorted(times.pop() for _ in range(count)))
    return chats, sorted(steps, key=lambda step: step.start)


def filed(store, batches):
    for batch in batches:
        store.add(batch)
    found = list(store.conversations())
    store.delete(*store.ids())
    return found


def cut(rng, steps):
    ends = sorted(rng.sample(range(1, len(steps)), len(steps) * 2 // 3))
    return [steps[a:b] for a, b in zip([0, *ends], [*ends, None], strict=True)]


def test_any_order_of_batches_gives_the_same_conversations(store):
    for rng in map(random.Random, range(12)):
        chats, steps = people(rng, [[user(f"I am {n}"), says("Hello!")] for n in range(3)])
        in_order = filed(store, [steps])
        assert sorted(map(repr, chats)) == sorted(repr(c.messages) for c in in_order)
        steps += rng.sample(steps, 2)
        rng.shuffle(steps)
        assert filed(store, cut(rng, steps)) == in_order


def test_people_who_open_alike_are_never_mixed_and_newest_first_is_as_oldest_first(lite):
    for rng in map(random.Random, range(12)):
        chats, steps = people(rng, [HELLO] * 4)
        oldest_first = filed(lite, [[step] for step in steps])
        assert sorted(map(repr, chats)) == sorted(repr(c.messages) for c in oldest_first)
        assert filed(lite, [[step] for step in reversed(steps)]) == oldest_first
        rng.shuffle(steps)
        assert all(c.messages in [HELLO, *chats] for c in filed(lite, cut(rng, steps)))


def test_a_stranger_is_not_taken_for_a_retry(lite):
    a = steps_of("a", [*HELLO, user("cancel"), says("Cancelled A.")], [1, 3])
    b = steps_of("b", [*HELLO, user("cancel"), says("Cancelled B.")], [2, 4])
    found = filed(lite, [[b[1]], [a[1]], [b[0]], [a[0]]])
    assert [texts(c)[2:] for c in found] == [["cancel", "Cancelled A."], ["cancel", "Cancelled B."]]


def test_a_step_never_carries_on_a_later_one(lite):
    _, orphan = steps_of("a", [*HELLO, user("q"), says("a")], [1, 2])
    (stranger,) = steps_of("b", HELLO, [3])
    for order in permutations([[orphan], [stranger]]):
        assert [c.id for c in filed(lite, order)] == ["a3", "b1"]


def test_a_traces_spans_may_come_in_any_order_too(lite):
    chat = [*HELLO, user("q"), calls("f"), result("r"), says("a"), user("ok"), says("Bye")]
    steps = steps_of("a", chat, [1, 2, 3, 4])
    steps[1:3] = [replace(step, trace="turn", nested=True) for step in steps[1:3]]
    for order in permutations(steps):
        assert [c.messages for c in filed(lite, [[step] for step in order])] == [chat]


def test_a_strangers_call_does_not_stand_in_for_one_in_the_same_trace(lite, tmp_path):
    asked = [user("My balance?"), calls("balance")]
    spans = {}
    for trace in (1, 2):
        answered = [*asked, result(f"${trace}")], says(f"It is ${trace}.")
        spans[trace, "call"] = span(trace, 1, trace, asked[:1], asked[1])
        spans[trace, "reply"] = span(trace, 2, trace + 2, *answered)
    for name in [(2, "reply"), (1, "call"), (1, "reply"), (2, "call")]:
        (tmp_path / "in.json").write_text(json.dumps(otlp(spans[name] | {"parentSpanId": "ab"})))
        lite.import_files(tmp_path / "in.json")
    assert [texts(c)[2:] for c in lite.conversations()] == [[f"${n}", f"It is ${n}."] for n in "12"]


@pytest.mark.parametrize("session", [None, "named"])
def test_what_was_kept_under_a_former_id_follows_and_the_id_still_finds_it(store, session):
    guard = echo(store=store, audit_rate=1, agent_version="v2")
    former = guard.decide([*HELLO, user("q")]).conversation_id
    guard.flush()
    store.set_outcomes({former: False})
    (first,) = steps_of("v1", HELLO, [1])
    store.add([replace(first, trace=former, session=session) if session else first])
    (joined,) = store.conversations()
    assert (joined.id, joined.version, len(joined.messages)) == (session or "v11", "v2", 4)
    assert store.get(former) == joined
    assert [decision.conversation_id for decision in store.decisions(former)] == [joined.id]
    assert [i.conversation_id for i in ReviewQueue(store).of_conversation(former)] == [joined.id]
    for success in (False, True):
        with store.database.transaction() as connection:
            assert connection.execute(schema.outcomes.select()).all() == [(joined.id, success)]
        store.set_outcomes({former: True})
    assert (store.delete(former), store.ids()) == (1, [])


def test_the_id_that_another_process_gave_a_step_finds_its_conversation(lite, monkeypatch):
    guard = echo(store=lite)
    history = talk(guard, "x", 1)
    monkeypatch.setattr("agentguard.recording.recorder._heads", Heads())
    given = guard.decide([*history, user("more")]).conversation_id
    guard.flush()
    assert texts(lite.get(given)) == ["x 0", "reply 1", "more", "reply 3"]
