"""Votes: neither a fault nor a threshold can raise a confidence."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard import Guard, InputError, ScriptedModel
from agentguard.models import Capabilities, Draw, Sample
from testkit.shop import ASK, TOOLS, refund


class Voter:
    """A hosted model whose samples are given in advance. None stands for a request that fails."""

    name = "voter"

    def __init__(self, amounts, cold=False, provider_tools="none"):
        self.amounts, self.cold, self.asked = amounts, cold, 0
        self.capabilities = Capabilities(provider_tools=provider_tools)

    def sample(self, request):
        self.asked += request.n
        amounts = self.amounts[request.first : request.first + request.n]
        if not any(amounts):
            raise ConnectionError
        return Draw([Sample(refund(amount), cold=self.cold) for amount in amounts if amount])


def confidence(amounts):
    return Guard(Voter(amounts)).decide(ASK, TOOLS).confidence or 0


@given(
    st.lists(st.integers(1, 3), min_size=10, max_size=10), st.sets(st.integers(1, 9), min_size=1)
)
def test_a_lost_vote_never_scores_more_than_a_vote_against(amounts, lost):
    failing = [None if at in lost else amount for at, amount in enumerate(amounts)]
    against = [100 + at if at in lost else amount for at, amount in enumerate(amounts)]
    assert confidence(failing) <= confidence(against)


def test_two_votes_that_outlast_eight_failures_do_not_clear_a_write():
    assert confidence([5, 5, *[None] * 8]) == pytest.approx(2 / 11)


def test_a_vote_with_dissent_never_outscores_a_unanimous_one():
    assert confidence([5, 6, *[5] * 8]) == confidence([5] * 10) == 0.75


def test_cold_samples_are_no_votes():
    assert Guard(Voter([5] * 10, cold=True)).decide(ASK, TOOLS).confidence is None


@pytest.mark.parametrize("logprobs", [False, True])
@given(st.integers(0, 50), st.floats(0.3, 0.95))
def test_the_threshold_changes_neither_the_score_nor_the_samples(logprobs, seed, chance):
    step = {refund(5): chance, refund(5.0): (1 - chance) / 2, refund(6): (1 - chance) / 2}
    guard = Guard(ScriptedModel(step, remote=True, logprobs=logprobs), seed=seed, min_votes=9)
    lax, strict = (guard.replace(escalate_below=bar).decide(ASK, TOOLS) for bar in (0.1, 0.9))
    assert (lax.confidence, lax.usage.samples) == (strict.confidence, strict.usage.samples)


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"escalate_below": 0.9}, "min_votes and k to at least 9"),
        ({"escalate_below": 0.9, "min_votes": 9, "k": 5}, "at most 0.83"),
        ({"per_tool": {"refund": 0.95}, "policy": "sc"}, "at least 19"),
        ({"escalate_below": 1}, '"always"'),
    ],
)
def test_a_threshold_that_votes_cannot_reach_is_refused(settings, cure):
    with pytest.raises(InputError, match=cure):
        Guard(Voter([5] * 10), **settings).decide(ASK, TOOLS)


def test_a_request_in_which_the_provider_acts_is_sent_once_and_its_write_is_held():
    model = Voter([5] * 10, provider_tools="write")
    decision = Guard(model).decide(ASK, TOOLS)
    assert (model.asked, decision.escalate) == (1, True)
    assert "runs tools of its own" in decision.reason


def test_a_reply_after_the_providers_own_search_is_not_voted_on():
    model = ScriptedModel("Found it.", remote=True, logprobs=False)
    model.capabilities = replace(model.capabilities, provider_tools="read")
    assert Guard(model).decide(ASK).usage.samples == 1
