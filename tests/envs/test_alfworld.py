import gzip
import json
import tarfile
from contextlib import closing
from importlib.util import find_spec

import pytest

from agentguard import Guard, ScriptedModel
from agentguard._internal.flow import run
from agentguard.models import Prompt
from agentguard_envs import benchmark, make
from agentguard_envs.alfworld.thoughts import LookAhead

needs_engine = pytest.mark.skipif(not find_spec("alfworld"), reason="needs the alfworld extra")


@pytest.mark.slow
@needs_engine
@pytest.mark.parametrize("difficulty", [1, 2, 3])
def test_generated_games_are_won_by_their_walkthroughs(difficulty):
    with closing(make("alfworld", difficulty=difficulty, count=4)) as env:
        for task in env.tasks():
            assert (
                "Your task is to" in env.reset(options={"task": task})[0]["messages"][-1]["content"]
            )
            assert [env.step(command)[1] for command in env.walkthrough][-2:] == [0, 1]


@pytest.mark.slow
@needs_engine
def test_an_original_game_is_won_in_the_other_dialect(shared_data, tmp_path):
    with tarfile.open(shared_data / "alfworld" / "valid_unseen.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with gzip.open(shared_data / "alfworld" / "unseen_walkthroughs.jsonl.gz") as lines:
        game = next(g for g in map(json.loads, lines) if "pick_and_place" in g["game"])
    with closing(make("alfworld", data=tmp_path)) as env:
        assert len(env.tasks("test")) == 134
        env.reset(options={"task": game["game"].removesuffix("/game.tw-pddl")})
        commands = [
            s["action"].replace("put ", "move ").replace(" in/on ", " to ") for s in game["steps"]
        ]
        assert [env.step(command)[1] for command in commands][-1] == 1


@pytest.mark.slow
@needs_engine
def test_a_thinking_agent_plays_and_keeps_its_thoughts():
    with closing(make("alfworld", difficulty=1, count=1)) as env:
        opening = len(env.reset(seed=0)[0]["messages"])

        def step(prompt):
            said = [m["content"] for m in prompt.messages[opening:] if m["role"] == "assistant"]
            return env.walkthrough[len(said) // 2] if len(said) % 2 else "think: what next?"

        assert (
            benchmark(env, ScriptedModel(step), ["soft-sc"], k=2, split="all")
            .results["soft-sc"]
            .success
            == 1
        )


def test_thoughts_are_judged_by_their_actions():
    def step(prompt):
        if len(prompt.messages) == 1:
            return {"think: left": 0.6, "think: right": 0.3, "wait": 0.1}
        return {"a": 0.5, "b": 0.5} if "left" in prompt.messages[-2]["content"] else "go right"

    guard = Guard(policy="soft-sc", k=20, seed=0)
    result = run(guard.step(Prompt.checked("?", None), LookAhead(ScriptedModel(step))))
    assert (result.decision.action.text, result.samples[0].native) == ("go right", ["think: right"])


@pytest.mark.slow
@needs_engine
def test_a_game_that_is_played_again_starts_afresh():
    with closing(make("alfworld", difficulty=1)) as env:

        def seen():
            opening = env.reset(options={"task": "1"})[0]
            return [opening, *(env.step(command) for command in env.walkthrough)]

        first = seen()
        assert first[-1][1] == 1
        assert seen() == first
