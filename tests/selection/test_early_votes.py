"""Early votes start before the first sample ends, and change no decision."""

import asyncio
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard import Budget, Guard, ScriptedModel
from agentguard._internal.flow import Call
from agentguard.models import Capabilities, Draw, Sample, meter
from agentguard.selection import early_votes
from agentguard.selection.forecast import LEAST_EXAMPLES
from agentguard.wire import TokenCounts
from testkit.shop import ASK, TOOLS, refund

REPLY = "Anything else?"
YES = [*ASK, {"role": "assistant", "content": "Shall I?"}, {"role": "user", "content": "Yes."}]


class Voter:
    """A hosted model whose samples are given in advance. None stands for a request that fails.

    `names` is the tool that it reports while it writes the first sample. If `awaits_votes` is set,
    that sample ends only once a vote has been asked for.
    """

    name = "voter"

    def __init__(self, texts, names=None, provider_tools="none"):
        self.texts, self.names, self.awaits_votes = texts, names, False
        self.capabilities = Capabilities(provider_tools=provider_tools, early_votes=True)
        self.voting, self.asked, self.watched = threading.Event(), [], False

    def sample(self, request):
        self.asked.append((request.first, request.n, request.seed_of(0)))
        request.meter.add(requests=1)
        if request.first:
            self.voting.set()
        else:
            self.watched = request.watch is not None
            request.report_call(self.names)
            assert not self.awaits_votes or (yield Call(lambda: self.voting.wait(30)))
        texts = self.texts[request.first : request.first + request.n]
        if not any(texts):
            raise ConnectionError
        request.meter.add_reply(TokenCounts(100, 10 * request.n), {}, request.n)
        return Draw([Sample(text) for text in texts if text])


@pytest.fixture(params=["sync", "async"])
def decide(request):
    if request.param == "sync":
        return lambda guard, messages=ASK: guard.decide(messages, TOOLS)
    return lambda guard, messages=ASK: asyncio.run(guard.adecide(messages, TOOLS))


def expecting_a_write(model, **options):
    """Return a guard that has learned that a write follows YES, and a reply follows ASK."""
    guard, texts = Guard(model, **options), model.texts
    for _ in range(LEAST_EXAMPLES):
        for messages, text in [(YES, refund(5)), (ASK, REPLY)]:
            model.texts = [text] * 10
            guard.decide(messages, TOOLS)
    model.texts, model.asked = texts, []
    model.voting.clear()
    return guard


def test_votes_start_when_a_write_is_named(decide):
    model = Voter([refund(5)] * 10, names="refund")
    model.awaits_votes = True
    assert decide(Guard(model)).confidence == 0.75


def test_votes_start_with_the_first_sample_when_a_write_is_expected(decide):
    guard = expecting_a_write(model := Voter([refund(5)] * 10))
    model.awaits_votes = True
    assert decide(guard, YES).confidence == 0.75


def test_no_vote_is_drawn_when_a_reply_is_expected(decide):
    assert decide(expecting_a_write(Voter([REPLY] * 10))).usage.requests == 1


@pytest.mark.parametrize("options", [{"early_votes": "seen"}, {"verify": ScriptedModel("Yes")}])
def test_some_guards_predict_nothing(options):
    guard = expecting_a_write(Voter([REPLY] * 10), **options)
    assert guard.decide(YES, TOOLS).usage.requests == 1


def test_the_name_of_a_look_up_starts_nothing():
    guard = Guard(Voter([refund(5)] * 10, names="refund"), read_only=["refund"])
    assert guard.decide(ASK, TOOLS).usage.requests == 1


def test_unused_votes_are_billed_and_do_not_compete(decide):
    decision = decide(expecting_a_write(Voter([REPLY, *[refund(5)] * 9])), YES)
    assert (decision.action.text, len(decision.candidates)) == (REPLY, 1)
    assert (decision.usage.tokens, decision.usage.guard_tokens) == (230, 120)


def test_unused_votes_that_fail_do_not_fail_a_reply(decide):
    assert decide(expecting_a_write(Voter([REPLY, None, None])), YES).action.text == REPLY


@settings(max_examples=40)
@given(st.lists(st.sampled_from([refund(5), refund(6), REPLY, None]), min_size=9, max_size=9))
def test_the_requests_and_the_decision_are_those_of_late_votes(votes):
    def outcome(when):
        model = Voter([refund(5), *votes], names="refund")
        decision = Guard(model, early_votes=when, seed=1).decide(ASK, TOOLS)
        return model.asked, decision.confidence, decision.candidates, decision.usage.tokens

    assert outcome("seen") == outcome("never")


@pytest.mark.parametrize(
    ("provider_tools", "options"),
    [
        ("read", {}),
        ("write", {}),
        ("none", {"budget": Budget(tokens=1000)}),
        ("none", {"budget": Budget(requests=2)}),
        ("none", {"early_votes": "never"}),
        ("none", {"k": 1}),
    ],
)
def test_votes_wait_where_starting_them_could_do_harm(provider_tools, options):
    model = Voter([refund(5)] * 10, provider_tools=provider_tools)
    Guard(model, **options).decide(ASK, TOOLS)
    assert not model.watched


class HangsOnVotes(Voter):
    """Its votes never end. It notes whether they were cancelled."""

    cancelled = False

    def sample(self, request):
        if not request.first:
            return (yield from super().sample(request))

        async def hang():
            self.voting.set()
            try:
                await asyncio.Event().wait()
            finally:
                self.cancelled = True

        yield Call(None, hang)


async def ending_of(model):
    """Return a step's decision or error, and whether its votes had stopped before the loop did."""
    model.awaits_votes = True
    (result,) = await asyncio.gather(Guard(model).adecide(ASK, TOOLS), return_exceptions=True)
    for _ in range(5):
        await asyncio.sleep(0)
    return result, model.cancelled


def test_votes_stop_when_the_first_sample_fails():
    error, cancelled = asyncio.run(ending_of(HangsOnVotes([None], names="refund")))
    assert (type(error), cancelled) == (ConnectionError, True)


def test_hung_votes_do_not_hold_a_reply(monkeypatch):
    monkeypatch.setattr(early_votes, "_LEAST_WAIT_FOR_UNUSED", 0)
    decision, cancelled = asyncio.run(ending_of(HangsOnVotes([REPLY], names="refund")))
    assert (decision.action.text, cancelled) == (REPLY, True)


def test_hung_votes_hold_the_write(monkeypatch):
    monkeypatch.setattr(meter.Meter, "deadline_for", lambda *_: 0)
    decision, cancelled = asyncio.run(ending_of(HangsOnVotes([refund(5)], names="refund")))
    assert (decision.escalate, cancelled) == (True, True)


def test_a_caches_copy_of_the_first_sample_is_no_vote():
    class Cached(Voter):
        def sample(self, request):
            request.meter.reply_ids.add("the same response")
            return (yield from super().sample(request))

    model = Cached([refund(5)] * 10, names="refund")
    assert Guard(model, k=3).decide(ASK, TOOLS).confidence is None
