"""Traces with no session id, in any order of arrival."""

import json
import random
from dataclasses import replace
from itertools import permutations

import pytest

from agentguard import ReviewQueue
from agentguard.models import Prompt
from agentguard.reviews.client import ReviewClient
from agentguard.store import schema
from agentguard.store.ingest import IngestBatch
from agentguard.traces import Step
from agentguard.traces.continuations import Heads
from testkit.chats import calls, echo, otlp, result, says, span, talk, texts, user
from testkit.cli import agentguard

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


def test_people_who_open_alike_are_never_mixed(lite):
    for rng in map(random.Random, range(12)):
        chats, steps = people(rng, [HELLO] * 4)
        for step in steps:
            lite.add([step])
        homes = lite.resolve(step.trace for step in steps)
        assert all(home[0] == trace[0] for trace, home in homes.items())
        found = {repr(c.messages) for c in filed(lite, [])}
        assert {*map(repr, chats)} <= found <= {*map(repr, [HELLO, *chats])}
        rng.shuffle(steps)
        assert all(c.messages in [HELLO, *chats] for c in filed(lite, cut(rng, steps)))


def instructed(text):
    return [{"role": "system", "content": text}, user("hi")]


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize(
    ("prompts", "next_prompt", "joins"),
    [
        (["For Alice", "For Bob"], "For Alice", [True, False]),
        (["For Bob"], "For Alice", [False]),
        (["It is 2026-01-02T09:59:58."], "It is 2026-01-02T10:00:07.", [True]),
        (["For all", "For all"], "For all", [False, False]),
    ],
)
def test_a_step_joins_only_the_one_conversation_with_its_system_prompt(
    lite, monkeypatch, elsewhere, prompts, next_prompt, joins
):
    guard = echo(store=lite)
    ids = [guard.decide(instructed(text)).conversation_id for text in prompts]
    guard.flush()
    if elsewhere:
        monkeypatch.setattr("agentguard.recording.recorder._heads", Heads())
    history = [*instructed(next_prompt), says("reply 2"), user("My complaint")]
    given = guard.decide(history).conversation_id
    guard.flush()
    assert [lite.get(given).id == id for id in ids] == joins


def test_a_stranger_is_not_taken_for_a_retry(lite):
    a = steps_of("a", [*HELLO, user("cancel"), says("Cancelled A.")], [1, 3])
    b = steps_of("b", [*HELLO, user("cancel"), says("Cancelled B.")], [2, 4])
    found = filed(lite, [[b[1]], [a[1]], [b[0]], [a[0]]])
    assert [texts(c)[2:] for c in found[2:]] == [["cancel", f"Cancelled {name}."] for name in "AB"]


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
        assert store.outcomes() == {joined.id: success}
        store.set_outcomes({former: True})
    assert list(store.conversations([former, joined.id])) == [joined]
    assert (store.delete(former), store.ids()) == (1, [])
    with store.database.transaction() as connection:
        assert connection.execute(schema.outcomes.select()).all() == []


def test_the_id_that_another_process_gave_a_step_finds_its_conversation(lite, monkeypatch):
    guard = echo(store=lite)
    history = talk(guard, "x", 1)
    monkeypatch.setattr("agentguard.recording.recorder._heads", Heads())
    given = guard.decide([*history, user("more")]).conversation_id
    guard.flush()
    assert texts(lite.get(given)) == ["x 0", "reply 1", "more", "reply 3"]
    exported = agentguard("export", given, "--store", lite.location)
    assert exported.returncode == 0
    assert json.loads(exported.stdout) == lite.get(given).to_json()


def test_a_review_follows_a_step_that_is_joined_as_it_is_filed(store, monkeypatch):
    guard = echo(store=store)
    history = [*talk(guard, "x", 1), user("more")]
    guard.flush()
    monkeypatch.setattr("agentguard.recording.recorder._heads", Heads())
    with guard.recorder.writer._changed:  # The step waits meanwhile.
        ReviewClient(store).submit(
            guard.decide(history), Prompt.checked(history, None), "request", 60
        )
    guard.flush()
    assert [item.conversation_id for item in ReviewQueue(store).pending()] == store.ids()


def root_of(step, session):
    return Step(f"root {step.id}", "mark", step.trace, step.start, session=session)


def test_a_trace_that_names_its_session_late_goes_there_and_takes_no_other(store):
    for rng in map(random.Random, range(10)):
        chats, steps = people(rng, [HELLO] * 3)
        named = dict(zip(rng.choice(["a", "ab", "abc"]), chats, strict=False))
        late = [root_of(step, step.version) for step in steps if step.version in named]
        for root in late:
            after = [step.trace for step in steps].index(root.trace) + 1
            steps.insert(rng.randint(after, len(steps)), root)
        for batch in cut(rng, steps):
            store.add(batch)
        homes = store.resolve(step.trace for step in steps)
        assert {t for t, id in homes.items() if id in named} <= {root.trace for root in late}
        assert all(homes.get(root.trace, root.session) == root.session for root in late)
        found = {c.id: c.messages for c in filed(store, [])}
        assert {name: found.pop(name) for name in named} == named
        assert all(messages in [HELLO, *chats[len(named) :]] for messages in found.values())
        assert all(id[0] not in named for id in found)


@pytest.mark.parametrize("leaving", [0, 1])
def test_what_was_kept_for_a_trace_leaves_a_wrong_guess_with_it(store, monkeypatch, leaving):
    guard, ids, histories = echo(store=store, audit_rate=1), [], [[user("hi")]]
    histories.append([user("hi"), says("reply 1"), user("secret")])
    for history in histories:
        monkeypatch.setattr("agentguard.recording.recorder._heads", Heads())
        ids.append(guard.decide(history).conversation_id)
        guard.flush()
    store.set_outcomes({ids[0]: True, ids[1]: False})
    store.add([Step("root", "mark", ids[leaving], session="named")])
    homes = ["named" if id == ids[leaving] else id for id in ids]
    assert [store.get(id).id for id in ids] == homes
    assert [store.get(id).messages[:-1] for id in homes] == histories
    assert store.outcomes() == {homes[0]: True, homes[1]: False}
    assert store.delete("named") == 1
    (kept,) = store.ids()
    assert [item.conversation_id for item in ReviewQueue(store).audits()] == [kept]
    assert len(store.decisions(kept)) == 1


@pytest.mark.parametrize("other", ["turn", "model"])
def test_a_second_span_does_not_make_a_first_turn_one_to_retry(lite, other):
    asked = [says("Hello!"), user("cancel")]
    for n in "123":
        call = Step(n, "model", n, int(n) + 0.5, None, [], asked, [says(f"a{n}")])
        lite.add([replace(call, id=f"other {n}", kind=other, start=int(n)), call])
    assert lite.ids() == ["1", "2", "3"]


def test_filing_twice_as_many_who_open_alike_is_twice_the_work(lite):
    def work(count):
        chats = [[*HELLO, user(str(n)), says("ok")] for n in range(count)]
        pairs = [steps_of(f"{n}-", chat, [n + 1, n + 999]) for n, chat in enumerate(chats)]
        openings, seconds = zip(*pairs, strict=True)
        lite.add(openings)
        ticks = []
        with lite.database.exclusive() as connection:
            sqlite = connection.connection.driver_connection
            sqlite.set_progress_handler(lambda: ticks.append(1), 100)  # Counts its instructions.
            IngestBatch(connection).add(list(seconds))
            sqlite.set_progress_handler(None, 0)
        assert lite.delete(*lite.ids()) == 2 * count
        return len(ticks)

    assert work(200) < 2.3 * work(100)
