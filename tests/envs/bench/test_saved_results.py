import os

from agentguard import (
    ScriptedModel,
)
from agentguard.models.identity import version_of
from agentguard.models.openai import OpenAIModel
from agentguard_envs import benchmark
from agentguard_envs.base import Result
from testkit.environments import Parity, model
from testkit.provider import Say


def test_one_stored_pool_serves_later_policies_without_the_model(tmp_path):
    first, second = model(), model()
    before = benchmark(Parity(), first, ["sc"], limit=10, save_to=tmp_path)
    after = benchmark(
        Parity(), second, ["sc", "auto", "adaptive-sc:0.95"], limit=10, save_to=tmp_path
    )
    assert (first.calls, second.calls) == (10, 0)
    assert after.results["sc"] == before.results["sc"]
    topped_up = benchmark(Parity(), second, ["sc"], k=[10, 20], limit=10, save_to=tmp_path)
    assert (second.calls, topped_up.results["sc"].by_k[10]) == (10, before.results["sc"].success)
    benchmark(Parity(), second, ["sc"], limit=10, save_to=tmp_path, temperature=1)
    assert second.calls == 20


def test_saved_work_is_not_served_to_changed_answers_or_another_environment(tmp_path):
    class Never(Parity):
        def act(self, action):
            return Result()

    for steps in (1, 2):
        envs = [Parity(), Never()]
        for env in envs:
            env.max_steps = steps
        found = [benchmark(env, model(), ["greedy"], split="all", save_to=tmp_path) for env in envs]
        assert [report.results["greedy"].success for report in found] == [0.5, 0]


def test_an_edited_policy_is_not_served_its_old_episodes(tmp_path):
    class TwoTurns(Parity):
        max_steps, source = 2, "first version"

    def preferring(word):
        return lambda option, options: float(option.action.text == word)

    torn = ScriptedModel({"even": 0.5, "neither": 0.5})
    found = [
        benchmark(TwoTurns(), torn, [preferring(word)], k=30, split="all", save_to=tmp_path)
        for word in ("even", "neither")
    ]
    assert [report.results["<lambda>"].success for report in found] == [0.5, 0]


def test_a_retrained_folder_is_not_served_old_samples(tmp_path):
    (weights := tmp_path / "weights").touch()
    found = []
    for written, answer in enumerate(["even", "neither"], 1):
        os.utime(weights, (written, written))
        trained = ScriptedModel(answer)
        trained.name = str(tmp_path)
        found.append(benchmark(Parity(), trained, ["sc"], split="all", save_to=tmp_path / "runs"))
    assert [report.results["sc"].success for report in found] == [0.5, 0]


def test_an_edited_environment_is_not_served_its_old_rewards(tmp_path):
    class Edited(Parity):
        max_steps = 2

    options = {"policies": ["greedy"], "split": "all", "save_to": tmp_path}
    assert benchmark(Edited(), model(), **options).results["greedy"].success == 0.5
    Edited.act = lambda self, action: Result()
    assert benchmark(Edited(), model(), **options).results["greedy"].success == 0


def test_another_address_is_not_served_old_samples(tmp_path, provider, monkeypatch):
    provider.says = [Say("even")]
    for address in (provider.url, provider.url.replace("127.0.0.1", "localhost")):
        monkeypatch.setenv("OPENAI_BASE_URL", address)
        provider.requests.clear()
        benchmark(Parity(), "openai:m", ["sc"], limit=1, save_to=tmp_path)
        assert provider.requests


def test_a_damaged_saved_file_is_drawn_again(tmp_path):
    before = benchmark(Parity(), model(), ["sc"], limit=3, save_to=tmp_path)
    for at, path in enumerate(tmp_path.rglob("*.gz")):
        path.write_bytes(path.read_bytes()[:20] * (at % 2) + bytes(at % 3))
    after = benchmark(Parity(), model(), ["sc"], limit=3, save_to=tmp_path)
    assert after.results["sc"].ece == before.results["sc"].ece


def test_episodes_under_other_settings_are_not_served(tmp_path):
    class TwoTurns(Parity):
        max_steps, source = 2, "first version"

    options = {"limit": 4, "save_to": tmp_path}
    benchmark(TwoTurns(), model(), ["sc"], **options)
    benchmark(TwoTurns(), same := model(), ["sc"], **options)
    benchmark(TwoTurns(), other := model(), ["sc"], same_meaning=str.__eq__, **options)
    assert (same.calls, other.calls) == (0, 4)


def test_a_models_parameters_are_part_of_its_version(provider):
    bodies = ({"reasoning_effort": effort} for effort in ("none", "none", "high"))
    assert len({version_of(OpenAIModel("m", base_url=provider.url, body=b)) for b in bodies}) == 2
