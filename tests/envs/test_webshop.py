import gzip
import json

import pytest

from agentguard import InputError, ScriptedModel
from agentguard_envs import benchmark, make
from agentguard_envs.webshop.catalogue import product_of
from agentguard_envs.webshop.goals import Goal


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp()))


def lines(path):
    with gzip.open(path) as file:
        return list(map(json.loads, file))


def see(env, action):
    return env.step(action)[0]["messages"][-1]["content"]


def winning_actions(goal):
    clicks = [goal.product.asin, *goal.options, "Buy Now"]
    return [f"search[{goal.product.title}]", *(f"click[{label}]" for label in clicks)]


def test_search_agrees_with_lucene(shared_data):
    catalogue = make("webshop", data=shared_data / "webshop").catalogue
    cases = lines(shared_data / "webshop" / "lucene_top50.jsonl.gz")
    assert (
        sum(catalogue.search(case["query"])[0].asin == case["hits"][0][0] for case in cases) >= 195
    )


def test_rewards_agree_with_upstreams(shared_data):
    env = make("webshop", data=shared_data / "webshop")
    for case in lines(shared_data / "webshop" / "reward_cases.jsonl.gz"):
        wanted, options = case["goal"], case["goal"]["goal_options"]
        # Upstream's bug: it compares a synthetic goal's (name, value) pairs, not its values.
        if isinstance(options, dict):
            options = [
                next((c for c in env.judge.colours if c in pair), str(pair))
                for pair in options.items()
            ]
        goal = Goal(
            env.catalogue.get(wanted["asin"]),
            "",
            wanted["attributes"],
            options,
            wanted["price_upper"],
        )
        judged = env.judge._as_colour
        env.judge._as_colour = lambda option, judged=judged: (
            option if option.startswith("('") else judged(option)
        )
        score = env.judge.reward(
            goal, env.catalogue.get(case["bought"]), case["options"].values(), case["price"]
        )
        del env.judge._as_colour
        assert score == pytest.approx(case["reward"]), case


def test_the_exact_target_always_scores_1(shared_data):
    env = make("webshop", data=shared_data / "webshop")
    goals = [env.goal(task) for task in env.tasks() if task.startswith("synthetic")]
    assert len(goals) == 415
    assert {env.judge.reward(g, g.product, g.options, g.product.price) for g in goals} == {1}


@pytest.mark.parametrize("difficulty", [1, 2, 3])
def test_generated_goals_can_be_met_through_the_pages(difficulty):
    env = make("webshop", difficulty=difficulty, products=200, count=10)
    for task in env.tasks():
        env.reset(options={"task": task})
        rewards = [env.step(action)[1] for action in winning_actions(env.goal(task))]
        assert rewards[-1] == 1


def test_pages_keep_and_clear_choices():
    env = make("webshop", difficulty=2, products=200, count=1, page_size=3)
    goal = env.goal(env.reset()[1]["task"])
    search, item, option, buy = winning_actions(goal)
    assert "[Next >]" in see(env, search)
    assert "Page 2" in see(env, "click[next >]")
    see(env, "click[< Prev]")
    assert "[Buy Now]" in see(env, item)
    assert see(env, option).startswith("You have clicked")
    assert goal.product.description in see(env, "click[Description]")
    assert see(env, buy) == "That action is not possible here."
    see(env, "click[< Prev]")
    assert env._visit.chosen
    for action in ("click[< Prev]", item):
        see(env, action)
    assert env.step(buy)[1] == pytest.approx(3 / 4)


def test_upstreams_product_format():
    item = {"asin": "A", "name": "N", "small_description": "one", "pricing": "$1,005.50 - $2,000"}
    product = product_of(
        item | {"customization_options": {"Color": [{"value": "Red/Blue"}], "Size": None}}
    )
    assert (product.prices, product.options, product.bullets) == (
        [1005.5, 2000],
        {"color": ["red | blue"]},
        ["one"],
    )


def test_a_damaged_catalogue_is_named_and_leaves_no_index(tmp_path):
    (tmp_path / "items_shuffle.json").write_text('[{"asin": "A", "name": "N"}, {"as')
    (tmp_path / "items_ins_v2.json").write_text("{}")
    for _ in range(2):
        with pytest.raises(InputError, match="not a whole JSON list"):
            make("webshop", data=tmp_path)


def test_selection_is_over_whole_trajectories():
    env = make("webshop", difficulty=1, products=200, count=1)
    search, right, buy = winning_actions(env.goal(env.tasks()[0]))

    def step(prompt):
        page = prompt.messages[-1]["content"]
        return (
            search
            if "[Search]" in page
            else buy
            if "Buy Now" in page
            else {right: 0.7, "click[Next >]": 0.3}
        )

    report = benchmark(
        env, ScriptedModel(step), ["greedy", "sc", "soft-sc", "adaptive-soft-sc"], k=5, split="all"
    )
    assert [score.success for score in report.results.values()] == [1] * 4
    assert [report.results[name].samples for name in ("greedy", "sc")] == [1, 5]
    assert report.results["adaptive-soft-sc"].samples < 5


def test_a_folder_under_the_home_is_read_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    goal = {"instruction": "a lamp", "instruction_attributes": ["red"], "instruction_options": []}
    files = {
        "items_shuffle": [{"asin": "A", "name": "Lamp"}],
        "items_ins_v2": {},
        "items_human_ins": {"A": [goal]},
    }
    for name, content in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content), "utf-8-sig")
    assert make("webshop", data="~").tasks() == ["human:A:0"]
