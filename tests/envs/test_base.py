import pytest

from agentguard import (
    Action,
    InputError,
    ScriptedModel,
    ToolCall,
)
from agentguard_envs import benchmark, make
from agentguard_envs.base import Result
from agentguard_envs.dyval import generate
from testkit.environments import Parity


def test_environments_follow_gymnasiums_interface():
    env = make("dyval", count=2)
    with pytest.raises(InputError, match="reset"):
        env.step("1")
    observation, info = env.reset(seed=3)
    assert (observation, info) == env.reset(seed=3)
    assert observation in env.observation_space
    assert info["source"].startswith("generated")
    assert env.step("no")[1:] == (0, True, False, {"success": False})
    with pytest.raises(InputError, match="no option 'size'"):
        make("dyval", size=3)


def test_test_tasks_are_in_no_dev_split_and_no_export():
    env = make("dyval", task="arithmetic", count=34)
    assert not set(env.tasks("test")) & set(make("dyval").tasks("dev"))
    exported = {problem.text for problem in generate("arithmetic", n=100)}
    assert not exported & {problem.text for problem in env._problems.values()}


def test_a_long_episode_keeps_its_opening_and_its_latest_turns():
    env = Parity()
    env.max_steps, env.act = 50, lambda action: Result("x" * 1000, done=False)
    opening = env.reset()[0]["messages"]
    for number in range(40):
        messages = env.step(str(number))[0]["messages"]
    assert (messages[:2], messages[-2]["content"], len(messages)) == (opening, "39", 24)


@pytest.mark.parametrize("prompt", ["zero-shot", "chain-of-thought"])
@pytest.mark.parametrize(
    ("reply", "success"), [("<<<maybe>>> or <<<{}>>>", 0), ("Between <<< and >>>: <<<{}>>>", 1)]
)
def test_an_agents_text_is_graded_as_a_models(prompt, reply, success):
    env = make("dyval", task="boolean", count=1, prompt=prompt)
    text = reply.format(next(generate("boolean", seed="bench-0")).answer)
    found = benchmark(
        env, ScriptedModel(text), ["greedy"], split="all", agents={"own": lambda _: text}
    )
    assert [score.success for score in found.results.values()] == [success] * 2


def test_each_call_of_a_turn_gets_a_result_and_whole_turns_are_dropped():
    class Tools(Parity):
        max_steps, history_characters = 5, 50

        def act(self, action):
            return Result("x" * 30, done=False)

    env, action = Tools(), Action(tool_calls=[ToolCall(name="a"), ToolCall(name="b")])
    env.reset(seed=0)
    env.step(action)
    asking, *results = env.step(action)[0]["messages"][2:]
    assert [call["id"] for call in asking["tool_calls"]] == [r["tool_call_id"] for r in results]


def test_an_agents_text_can_be_a_call():
    env = make("bfcl", difficulty=3, categories="irrelevance", count=20)
    eager = {"eager": lambda seen: ScriptedModel.call(seen["tools"][0]["function"]["name"])}
    assert benchmark(env, agents=eager, split="all").results["eager"].success == 0
