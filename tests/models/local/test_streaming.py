import threading

import pytest

from agentguard import Guard, InputError
from agentguard._internal import flow
from agentguard.models import Draw, Prompt, Request, Sample
from agentguard.models.local.streaming import streamed
from testkit import tiny_models
from testkit.shop import ASK, TOOLS

CALL = '<tool_call>[{"name": "lookup"'


def read(steps):
    """Return the texts that a flow emits, and its result."""
    texts, pieces = [], flow.stream(steps)
    while True:
        try:
            texts.append(next(pieces).text)
        except StopIteration as end:
            return texts, end.value


def passes(*rounds):
    def draw(on_samples):
        for texts in rounds:
            on_samples([Sample(text) for text in texts])
        return Draw([Sample(text) for text in rounds[-1]])

    return streamed(draw)


def step(model, messages=ASK, tools=None, **settings):
    guard = Guard(model, seed=0, k=3, max_tokens=12, **settings)
    return read(guard.step(Prompt.checked(messages, tools), stream=True))


def test_an_unguarded_reply_streams_in_pieces_that_add_up(smol):
    texts, result = step(smol, guard_replies=False)
    assert len(texts) > 3
    assert "".join(texts) == result.decision.action.text.strip()


def test_a_guarded_reply_does_not_stream(smol):
    assert step(smol, tools=TOOLS, guard_replies=True)[0] == []


def test_streaming_changes_neither_the_samples_nor_the_tree():
    model, _ = tiny_models.build()
    request = Request(Prompt.checked("abcde", None), n=5, seed=1, max_tokens=6, alpha=0.05)
    draws = read(model.sample_streaming(request))[1], model.sample(request)
    first, second = ([sample.text for sample in draw.samples + draw.paths] for draw in draws)
    assert first == second


def test_nothing_streams_if_another_sample_begins_with_a_call():
    assert read(passes(["Sure", CALL[:5]], ["Sure thing", CALL]))[0] == []


def test_a_call_after_the_words_does_not_stream():
    assert read(passes(["One", "A"], [f"One moment. {CALL}", "A b"]))[0] == ["One", " moment."]


def test_a_thought_does_not_stream():
    assert read(passes(["<think>Hm"], ["<think>Hm</think>Yes"]))[0] == ["Yes"]


def test_an_error_reaches_the_reader():
    model, _ = tiny_models.build()
    with pytest.raises(InputError, match="context"):
        read(model.sample_streaming(Request(Prompt.checked("a" * 600, None))))


def test_a_reader_who_leaves_ends_the_walk():
    has_left, ended, answers = threading.Event(), threading.Event(), []

    def draw(on_samples):
        on_samples([Sample("Hello")])
        has_left.wait(30)
        answers.append(on_samples([Sample("Hello there")]))
        ended.set()

    pieces = flow.stream(streamed(draw))
    next(pieces)
    pieces.close()
    has_left.set()
    ended.wait(30)
    assert answers == [False]
