import json
from collections import Counter

import pytest

from agentguard import Action, InputError, ToolCall
from agentguard.messages import Toolbox
from agentguard_envs import benchmark, make
from agentguard_envs.bfcl.grading import calls_match


def accepted(values):
    """One value that an accepted-values entry allows."""
    if isinstance(values, dict):
        options = {k: v if isinstance(v, list) else [v] for k, v in values.items()}
        return {
            k: accepted(next(x for x in v if x != ""))
            for k, v in options.items()
            if set(map(str, v)) - {""}
        }
    return list(map(accepted, values)) if isinstance(values, list) else values


def play_the_answers(env):
    rewards = []
    for task in env.tasks():
        tools = Toolbox(env.reset(options={"task": task})[0]["tools"])
        truth = env._task["ground_truth"]
        calls = [
            ToolCall(name=n.replace(".", "_"), arguments=accepted(v))
            for c in truth
            for n, v in c.items()
        ]
        for name in tools.schemas:
            tools.problem(ToolCall(name=name))  # Raises if a schema is unusable.
        rewards.append(env.step(Action(tool_calls=calls[::-1]))[1])
    return rewards


def test_the_original_answers_pass_and_the_split_is_stable(shared_data):
    env = make("bfcl", data=shared_data / "bfcl")
    assert Counter(play_the_answers(env)) == {1: 1040}
    two = make("bfcl", data=shared_data, categories="simple,multiple")
    assert (len(two.tasks("dev")), len(two.tasks("test"))) == (150, 450)
    assert set(two.tasks("dev")) <= set(env.tasks("dev"))


@pytest.mark.parametrize("difficulty", [1, 2, 3])
def test_generated_tasks_are_solvable(difficulty):
    assert set(play_the_answers(make("bfcl", difficulty=difficulty, count=40))) == {1}


@pytest.mark.parametrize(
    ("arguments", "right"),
    [
        ([{"city": "new-york ", "days": 2}], True),
        ([{"city": "New York", "days": 2.0, "metric": True}], True),
        ([{"city": "New York", "days": 2, "metric": 1}], False),
        ([{"city": "New York", "days": "2"}], False),
        ([{"city": "New York"}], False),
        ([{"city": "New York", "days": 2, "other": 1}], False),
        ([{"city": "New York", "days": 2}] * 2, False),
        ([], False),
    ],
)
def test_grading(arguments, right):
    expected = [{"f": {"city": ["New York"], "days": [2.0], "metric": [True, ""]}}]
    assert calls_match([ToolCall(name="f", arguments=a) for a in arguments], expected, {}) is right


def test_a_loose_expectation_does_not_use_up_anothers_only_match():
    calls = [ToolCall(name="f", arguments={"x": x}) for x in (1, 2)]
    assert calls_match(calls, [{"f": {"x": [1, 2]}}, {"f": {"x": [1]}}], {})


def test_missing_or_damaged_data_is_named(tmp_path):
    with pytest.raises(InputError, match="agentguard data bfcl"):
        make("bfcl", data=tmp_path)
    (tmp_path / "BFCL_v4_irrelevance.json").write_text('\ufeff{"id": "a"}\r\n\r\n{"id"')
    with pytest.raises(InputError, match="line 3"):
        make("bfcl", data=tmp_path)


def test_a_folder_gives_the_categories_that_it_holds(tmp_path):
    task = {"id": "a", "question": [[{"role": "user", "content": "Hello."}]], "function": []}
    (tmp_path / "BFCL_v4_irrelevance.json").write_text(json.dumps(task))
    found = benchmark(make("bfcl", data=tmp_path), agents={"mute": lambda _: "Hi."}, split="all")
    assert "tasks: original BFCL v4\n" in str(found)
    assert str(found).split("success % on")[1].split()[:3] == ["mute", "irrelevance", "100.0"]
    with pytest.raises(InputError, match="leave simple out"):
        make("bfcl", data=tmp_path, categories="simple,irrelevance")


def test_categories_of_different_difficulties_are_all_generated():
    tasks = make("bfcl", categories="simple,irrelevance").tasks()
    assert {task.partition("_")[0] for task in tasks} == {"simple", "irrelevance"}
