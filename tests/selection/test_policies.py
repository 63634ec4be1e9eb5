import math

import pytest

from agentguard import Guard, Policy, ScriptedModel
from agentguard.models import Capabilities, Draw, Sample, Token
from agentguard.selection import adaptive_soft_sc, soft_sc
from agentguard.selection.policies import majority_probability
from testkit.shop import ASK, TOOLS, call, refund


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
        (refund(5), {"escalate_below": 0.85, "min_votes": 6}, 6),
        ({refund(n): 0.02 for n in range(50)}, {}, 10),
        ("Hello.", {"guard_replies": True}, 3),
    ],
)
def test_auto_draws_from_a_remote_model_only_what_the_action_is_worth(step, settings, samples):
    model = ScriptedModel(step, remote=True, logprobs=False)
    decision = Guard(model, read_only=["lookup"], seed=0, **settings).decide(ASK, TOOLS)
    assert decision.usage.samples == samples
    assert decision.escalate == (samples == 10)


def test_auto_finds_in_the_tree_an_action_that_no_sample_drew():
    model = ScriptedModel({refund(5): 0.4, **{refund(n): 0.1 for n in range(10, 16)}})
    decisions = [Guard(model, k=2, seed=seed).decide(ASK, TOOLS) for seed in range(20)]
    assert {d.action.tool_calls[0].arguments["amount"] for d in decisions} == {5}
    assert all(d.confidence == pytest.approx(0.4) for d in decisions)
    assert all(sum(c.count for c in d.candidates) == 2 for d in decisions)
    assert all(c.count for d in decisions for c in d.candidates[1:])
    assert any(d.candidates[0].count == 0 for d in decisions)


def test_the_tree_never_turns_replies_into_a_write():
    model = ScriptedModel({refund(5): 0.03, **{f"Which order, {n}?": 0.097 for n in range(10)}})
    assert not Guard(model, seed=0).decide(ASK, TOOLS).action.tool_calls


def test_auto_is_not_won_by_padding():
    pool = [("a" * 40, [0.05] + [1] * 39), ("bbbb", [0.8, 1, 1, 1])]
    plain, auto = (
        Guard(InOrder(*pool), policy=policy, k=2, extract=lambda text: (0, len(text))).decide(ASK)
        for policy in ("soft-sc", "auto")
    )
    assert (plain.action.text, auto.action.text) == ("a" * 40, "bbbb")


@pytest.mark.parametrize(
    ("result", "amount"),
    [
        ("Error: the most is 4.", 4),
        ('{"error": "too much"}', 4),
        ("Order not found", 4),
        ("Error: timed out", 5),
        ('{"error": null}', 5),
        ('{"error": "", "left": 4}', 5),
        ('{"failed": 0}', 5),
        ("Invalidated 100 keys", 5),
        ('{"status": "running", "log": "cache not found"}', 5),
        ("Error: 503, please try again", 5),
        ("Refunded.", 5),
    ],
)
def test_auto_does_not_repeat_a_call_that_just_failed(result, amount):
    model = ScriptedModel(refund(5), {refund(5): 0.8, refund(4): 0.2})
    first = Guard(model).decide(ASK, TOOLS).action.to_message()
    answer = {"role": "tool", "tool_call_id": first["tool_calls"][0]["id"], "content": result}
    history = [{"role": "user", "content": "Refund it."}, first, answer]
    decision = Guard(model, k=50, seed=0, repeatable=["refund"]).decide(history, TOOLS)
    assert decision.action.tool_calls[0].arguments["amount"] == amount
    assert decision.escalate == (amount == 4)


def test_auto_does_not_repeat_extracted_actions_that_failed():
    model = ScriptedModel(lambda _: {"Action: a": 0.6, "Action: b": 0.3, "Action: c": 0.1})
    turns = ["Go.", "Action: a", "Nothing happens.", "Action: b", "Nothing happens."]
    history = [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns)]
    assert Guard(model, extract="action", k=100, seed=0).decide(history).action.text == "c"


@pytest.mark.parametrize(
    ("step", "samples"),
    [
        ({refund(5): 0.99, refund(6): 0.01}, 1),
        ({refund(n): 0.25 for n in range(4)}, 3),
        ({refund(n): 0.02 for n in range(50)}, 10),
        (refund(5), 3),  # Nothing but zeros could have been filled in.
    ],
)
def test_probabilities_settle_a_remote_step_sooner(step, samples):
    decision = Guard(ScriptedModel(step, remote=True), seed=0).decide(ASK, TOOLS)
    assert (decision.usage.samples, decision.basis) == (samples, "logprobs")


@pytest.mark.parametrize("logprobs", [True, False])
def test_replies_that_say_the_same_vote_together(logprobs):
    step = {"No.": 0.2, **{f"Yes, and {n} times yes.": 0.02 for n in range(40)}}
    guard = Guard(ScriptedModel(step, logprobs=logprobs), k=20, temperature=1, seed=0)
    assert guard.decide(ASK).escalate
    decision = guard.replace(same_meaning=lambda a, b: a[:2] == b[:2]).decide(ASK)
    assert [c.action.text[:2] for c in decision.candidates] == ["Ye", "No"]
    assert decision.confidence == decision.candidates[0].count / 21
    assert not decision.escalate


def test_an_nli_model_tells_a_paraphrase_from_a_denial():
    from agentguard.selection.meaning import Entailment

    same, sent = Entailment("cross-encoder/nli-deberta-v3-xsmall"), "Your parcel was sent today."
    assert same(sent, "We shipped your package today.")
    assert not same(sent, "Your parcel was not sent today.")
    assert not same(sent * 100, sent * 100 + " It was lost.")


def test_a_confidence_is_never_shown_on_the_wrong_side_of_its_threshold():
    model = ScriptedModel({refund(5): 0.688, refund(6): 0.312})
    reason = Guard(model, escalate_below=0.69, seed=0).decide(ASK, TOOLS).reason
    assert reason.startswith("Confidence 0.688 is below 0.69")


def test_replies_that_were_cut_off_do_not_let_a_call_of_the_tree_win():
    model = ScriptedModel({"word " * 200: 0.985, refund(5): 0.015})
    assert not Guard(model, max_tokens=64, seed=1).decide(ASK, TOOLS).action.tool_calls


def test_a_thought_earns_a_reply_nothing():
    model = ScriptedModel({"Yes.": 0.85, "<think>hm</think>No.": 0.15})
    assert Guard(model, k=50, temperature=1, seed=0).decide(ASK, TOOLS).action.text == "Yes."


def test_replies_go_by_their_wording_when_meanings_cannot_be_compared():
    model = ScriptedModel({"Yes.": 0.7, "No.": 0.3})
    assert len(Guard(model, same_meaning=lambda a, b: 1 / 0, seed=1).decide(ASK).candidates) == 2
    assert Guard(ScriptedModel("Yes."), k=1, same_meaning=str.__eq__).decide(ASK).confidence == 1


def test_auto_ranks_by_the_mass_that_it_reports():
    spelled = {"```\npwd\n```": 0.3, "```\nls\n```": 0.25, "Use:\n```\nls\n```": 0.1}
    model = ScriptedModel(spelled | {f"```\nx{n}\n```": 0.05 for n in range(7)})
    made = [Guard(model, k=2, seed=seed, extract="code").decide("Go.") for seed in range(10)]
    direct = [d for d in made if d.candidates[0].count == 0]
    assert {(d.action.text, round(d.confidence, 2)) for d in direct} == {("ls", 0.35)}
