import math

import pytest
from shop import ASK, TOOLS, call, refund

from agentguard import Guard, Policy, ScriptedModel
from agentguard.models import Capabilities, Draw, Sample, Token
from agentguard.selection import adaptive_soft_sc, soft_sc
from agentguard.selection.policies import majority_probability


class InOrder:
    """Gives these samples one after the other: each a text with a probability for each letter."""

    name = "in-order"
    capabilities = Capabilities()

    def __init__(self, *samples):
        self.left = list(samples)

    def sample(self, request):
        taken, self.left = self.left[: request.n], self.left[request.n :]
        return Draw(
            [
                Sample.of([Token(c, c, math.log(p)) for c, p in zip(text, chances, strict=True)])
                for text, chances in taken
            ]
        )


def choose(policy, *samples):
    return Guard(InOrder(*samples), policy=policy, k=len(samples)).decide(ASK)


POOL = [
    ("aaa", [0.99, 0.99, 0.1]),
    ("bbb", [0.5, 0.5, 0.5]),
    ("ccc", [0.9, 0.7, 0.4]),
    ("dd", [0.2, 0.2]),
    ("dd", [0.2, 0.2]),
]


@pytest.mark.parametrize(
    ("policy", "text", "score"),
    [
        ("soft-sc", "aaa", 2.08 / 3),
        (soft_sc("min"), "bbb", 0.5),
        ("soft-sc-product", "ccc", 0.252 ** (1 / 3)),
        ("sc", "dd", 0.4),
    ],
)
def test_each_policy_scores_as_the_paper_does(policy, text, score):
    best = choose(policy, *POOL).candidates[0]
    assert (best.action.text, best.score) == (text, pytest.approx(score))


@pytest.mark.parametrize("policy", ["sc", "soft-sc", "auto"])
def test_the_first_drawn_wins_a_tie(policy):
    assert choose(policy, ("z", [0.3]), ("a", [0.3]), ("m", [0.3])).action.text == "z"


def test_the_beta_rule():
    assert [majority_probability(*c) for c in [(1, 0), (2, 0), (3, 1), (2, 2)]] == [
        0.75,
        0.875,
        0.8125,
        0.5,
    ]
    decision = choose("adaptive-sc", *[(text, [0.5]) for text in "abaabbbb"])
    assert (decision.action.text, decision.usage.samples) == ("a", 4)


def test_adaptive_soft_sc_adds_up_minima_and_picks_by_the_mean():
    decision = choose("adaptive-soft-sc", *POOL)
    assert (decision.action.text, decision.usage.samples) == ("aaa", 3)
    assert choose(adaptive_soft_sc(tau=0.55), *POOL).usage.samples == 2


def test_adaptive_policies_choose_alike_when_samples_come_together():
    step = {"a": 0.4, "b": 0.35, "c": 0.25}
    for seed in range(20):
        local, remote = (
            Guard(ScriptedModel(step, remote=remote), policy="adaptive-sc", seed=seed).decide(ASK)
            for remote in (False, True)
        )
        assert local.candidates == remote.candidates


def test_greedy_follows_the_likeliest_token_not_the_likeliest_text():
    step = {"a x": 0.3, "a y": 0.3, "b": 0.4}
    decision = Guard(ScriptedModel(step), policy="greedy").decide(ASK)
    assert (decision.action.text, decision.confidence) == ("a x", pytest.approx(0.3))


def test_users_pass_their_own_policy():
    def shortest(option, options):
        return -len(option.action.text)

    assert choose(shortest, *POOL).action.text == "dd"
    two = Policy("two", shortest, enough=lambda options: len(options) == 2)
    assert choose(two, *POOL).usage.samples == 2


@pytest.mark.parametrize(
    ("step", "settings", "samples"),
    [
        ("Hello.", {}, 1),
        (call("lookup", order="A"), {}, 1),
        (refund(5), {}, 3),
        (refund(5), {"escalate_below": 0.85}, 6),
        ({refund(n): 0.02 for n in range(50)}, {}, 10),
        ("Hello.", {"guard_replies": True}, 3),
    ],
)
def test_auto_draws_from_a_remote_model_only_what_the_action_is_worth(step, settings, samples):
    model = ScriptedModel(step, remote=True, logprobs=False)
    decision = Guard(model, read_only=["lookup"], seed=0, **settings).decide(ASK, TOOLS)
    assert decision.usage.samples == samples
    assert decision.escalate == (samples == 10)
