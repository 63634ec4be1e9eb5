import json

from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard.store import temporary_store
from agentguard.traces import Step
from agentguard.traces.assembler import assemble
from testkit.chats import calls, otlp, outline, result, says, span, texts, user
from testkit.imports import imported


def test_traces_with_no_id_stay_apart_when_either_could_continue_the_other(tmp_path):
    hello = [user("hi"), says("Hello!")]
    spans = [span(n, n, n, hello[:1], hello[1]) for n in (1, 2)]
    spans += [span(n, n, n, [*hello, user(f"q{n}")], says(f"a{n}")) for n in (3, 4)]
    found, _ = imported(tmp_path, json.dumps(otlp(*spans)))
    assert list(map(texts, found)) == [
        *[["hi", "Hello!"]] * 2,
        *(["hi", "Hello!", f"q{n}", f"a{n}"] for n in (3, 4)),
    ]


@st.composite
def dialogues(draw):
    messages = []
    for turn in range(draw(st.integers(1, 5))):
        messages.append(user(draw(st.sampled_from(["yes", "no"]))))
        for number in range(draw(st.integers(0, 2))):
            id = f"c{turn}{number}"
            messages += [calls("f", id, n=draw(st.integers(0, 1))), result(f"r{id}", id)]
        messages.append(says(f"answer {turn}"))
    return messages


def steps_of(messages, window):
    users = [at for at, message in enumerate(messages) if message["role"] == "user"]
    for at, message in enumerate(messages):
        start = [u for u in users if u <= at][-window:][0]
        trace = str(sum(u <= at for u in users))
        if message["role"] == "assistant":
            system = {"role": "system", "content": f"It is {at} o'clock."}
            history = [system, *messages[start:at]]
            yield Step(str(at), "model", trace, at + 1, at + 1.5, [], history, [message], "s")
        elif message["role"] == "tool":
            yield Step(
                str(at), "tool", trace, at + 1, at + 1.5, [], [messages[at - 1]], [message], "s"
            )


@given(dialogues(), st.sampled_from([1, 2, 99]), st.randoms())
def test_no_turn_is_doubled_or_lost_whatever_history_each_span_repeats(messages, window, rng):
    steps = list(steps_of(messages, window))
    rng.shuffle(steps)
    assert assemble(steps)[0][1:] == messages


@settings(max_examples=15)
@given(dialogues(), st.randoms())
def test_batches_in_any_order_and_sent_twice_give_one_result(messages, rng):
    steps = list(steps_of(messages, 99)) * 2
    rng.shuffle(steps)
    with temporary_store() as store:
        for at in range(0, len(steps), 3):
            store.add(steps[at : at + 3])
        assert store.get("s").messages[1:] == messages


def test_people_who_answer_a_canned_greeting_alike_stay_apart(tmp_path):
    spans = [span(n, n, n, [says("Hello!"), user("cancel")], says(f"a{n}")) for n in (1, 2, 3)]
    assert len(imported(tmp_path, json.dumps(otlp(*spans)))[0]) == 3


def test_parallel_calls_that_a_later_history_splits_are_not_doubled():
    first, second = calls("f", "a"), calls("g", "b")
    both = first | {"tool_calls": first["tool_calls"] + second["tool_calls"]}
    history = [user("q"), first, result("1", "a"), second, result("2", "b")]
    steps = [
        Step("1", "model", "t", 1, 2, [], history[:1], [both]),
        Step("2", "tool", "t", 3, 4, [], [first], [history[2]]),
        Step("3", "model", "t", 5, 6, [], history, [says("done")]),
    ]
    assert outline(assemble(steps)[0]) == "u a[f][g] t t a"
