import pytest

from agentguard import (
    Budget,
    InputError,
    ModelError,
    ScriptedModel,
    ToolCall,
)
from agentguard.models import Sample, Token
from agentguard_envs import benchmark, make
from agentguard_envs.bench import pool, tune
from testkit.environments import Parity, model
from testkit.provider import Say


def test_policies_and_agents_are_compared_on_the_same_tasks():
    agents = {"always-odd": lambda observation: "odd"}
    found = benchmark(
        Parity(), model(), ["greedy", "soft-sc-min"], k=[1, 30], split="all", agents=agents
    )
    greedy, soft, agent = found.results.values()
    assert (greedy.success, greedy.n, greedy.samples, greedy.auroc) == (0.5, 40, 1, 1)
    assert greedy.interval == pytest.approx((0.352, 0.648), abs=1e-3)
    assert greedy.ece == pytest.approx(0.1)
    assert (soft.success, soft.difference, soft.auroc) == (1, 0.5, None)
    assert soft.difference_interval[0] > 0.25
    assert soft.by_k[1] < soft.by_k[30]
    assert (agent.success, agent.difference) == (0.5, 0)


def test_black_box_mode_lets_a_scorer_choose():
    options = {"k": 30, "split": "all", "black_box": True}
    misled = ScriptedModel({"e ver": 0.9, "even": 0.1})
    report = benchmark(Parity(), model(), ["sc", "soft-sc"], scorer=misled, **options)
    assert report.results["soft-sc"].success == 0.5
    assert "voted" not in str(report)
    assert "voted" in str(benchmark(Parity(), model(), ["soft-sc"], **options))


def test_tuning_uses_the_dev_split():
    found = tune(Parity(), model())
    assert (found.split, found.results["soft-sc"].n) == ("dev", 10)
    assert found.results[found.best["soft-sc"]].success == max(
        found.results[f"soft-sc{a}"].success for a in ("", "-min", "-product")
    )


def test_a_call_and_words_that_look_like_it_earn_their_own_rewards():
    env = make("bfcl", difficulty=1, count=1)
    env.reset()
    ((name, accepted),) = env._task["ground_truth"][0].items()
    arguments = {key: values[0] for key, values in accepted.items()}
    step = {
        str(ToolCall(name=name, arguments=arguments)): 0.55,
        ScriptedModel.call(name, **arguments): 0.45,
    }
    found = benchmark(env, ScriptedModel(step), ["greedy", "soft-sc"], split="all")
    assert [score.success for score in found.results.values()] == [0, 1]


def test_a_failing_scorer_is_not_reported_as_soft_sc():
    with pytest.raises(ModelError, match="scorer failed"):
        benchmark(Parity(), model(), ["soft-sc"], black_box=True, scorer=ScriptedModel())


@pytest.mark.parametrize("options", [{"count": "ten"}, {"unsolvable": 50}, {"difficulty": 9}])
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        make("dyval", **options)


@pytest.mark.parametrize(("most_choices", "requests"), [(128, [1, 2]), (1, [10, 2])])
def test_a_servers_prompt_is_counted_for_each_request(provider, most_choices, requests):
    provider.says, provider.most_choices = [Say("even")], most_choices
    found = benchmark(Parity(), "openai:m", ["sc", "adaptive-sc"], limit=1, base_url=provider.url)
    assert [(score.tokens - 1) // 100 for score in found.results.values()] == requests


def test_a_sure_token_keeps_a_rival_in_the_pool():
    top = [Token(0, "a", 0.0), Token(1, "b", -20.0), Token(2, "c", -21.0)]
    stored = pool.encode(Sample.of([top[0]._replace(top=top)]))
    assert [rival.text for rival in pool.decode(stored).tokens[0].top] == ["a", "b"]


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: make("dyval", task=5), "Unknown task"),
        (lambda: make("dyval", task="boolean", distractors=5000), "0 to 100"),
        (lambda: make("dyval", task="boolean", extra_links=-1), "0 to 10"),
        (lambda: make("bfcl", categories="simple,multiple", difficulty=2), "has only multiple"),
        (lambda: make("bash", data="anywhere", difficulty=1), "for generated tasks"),
        (lambda: tune(Parity(), model(), ["greedy"]), "nothing to tune"),
        (lambda: benchmark(Parity(), model(), budget=Budget(requests=2)), "lower k"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(attempt, cause):
    with pytest.raises(InputError, match=cause):
        attempt()
