"""The runner, its statistics, and the commands."""

import json
import os
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest
from starlette.responses import JSONResponse

from agentguard import (
    Action,
    Budget,
    Guard,
    InputError,
    ModelError,
    Policy,
    ScriptedModel,
    ToolCall,
)
from agentguard.models import Sample, Token
from agentguard.models.identity import version_of
from agentguard.models.openai import OpenAIModel
from agentguard_envs import TextEnv, benchmark, make
from agentguard_envs.base import Result, chat
from agentguard_envs.bench import pool, replay, report, tune
from agentguard_envs.downloads import FILES, download
from agentguard_envs.dyval import generate
from testkit import SMOL
from testkit.cli import agentguard
from testkit.provider import Say, refunds
from testkit.shop import ASK


class Parity(TextEnv):
    def task_ids(self):
        return [str(n) for n in range(40)]

    def begin(self, task):
        self.number = int(task)
        return chat("Even or odd?", task)

    def act(self, action):
        return Result(reward=float(action.text == ("odd" if self.number % 2 else "even")))


def model():
    """Sure and right on even numbers. On odd ones greedy decoding is led astray."""
    unsure = {"odd": 0.4, "e ven": 0.2, "e ver": 0.2, "e vens": 0.2}
    return ScriptedModel(lambda p: unsure if int(p.messages[-1]["content"]) % 2 else "even")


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


def test_statistics_on_known_values():
    confidences, wins = np.array([0.9, 0.5, 0.5, 0.1]), np.array([1.0, 1, 0, 0])
    assert report.auroc(confidences, wins) == 0.875
    assert report.ece(confidences, wins) == pytest.approx(0.05)
    low, high = report.paired_interval(np.zeros(30))
    assert low == -high < 0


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


def test_bench_on_a_real_model(tmp_path):
    arguments = [
        "bench",
        "dyval",
        "--model",
        f"hf:{SMOL}",
        "--policy",
        "greedy",
        "--policy",
        "soft-sc",
    ]
    arguments += [
        "-k",
        3,
        "--limit",
        2,
        "--max-tokens",
        8,
        "--option",
        "task=boolean",
        "--out",
        tmp_path,
    ]
    printed = json.loads(agentguard(*arguments, "--json", "--plot", tmp_path / "k.png").stdout)
    assert {name: score["n"] for name, score in printed["results"].items()} == {
        "greedy": 2,
        "soft-sc": 2,
    }
    assert list(printed["results"]["soft-sc"]["by_k"]) == ["1", "2", "3"]
    assert (tmp_path / "k.png").read_bytes().startswith(b"\x89PNG")


def test_bench_on_a_server(provider, tmp_path):
    provider.says = [Say("<<<True>>>", probability=0.9)]
    arguments = [
        "bench",
        "dyval",
        "--model",
        "openai:m",
        "--base-url",
        provider.url,
        "--out",
        tmp_path,
    ]
    printed = agentguard(
        *arguments, "--option", "task=boolean", "--option", "count=8", "--split", "all"
    ).stdout
    assert printed.count("50.0 (21.5 to 78.5)") == 5
    assert len(provider.requests) == 16


def test_dyval_writes_problems_and_fine_tuning_data():
    arguments = ["dyval", "--task", "reachability", "--level", "D2", "-n", 3, "--seed", 1]
    problems, chats = (
        list(map(json.loads, agentguard(*arguments, *more).stdout.splitlines()))
        for more in ([], ["--fine-tuning"])
    )
    assert [problem.keys() for problem in problems] == [{"prompt", "answer"}] * 3
    assert chats[0]["messages"][1]["content"].endswith(f"<<<{problems[0]['answer']}>>>")


def test_replay_shows_the_cost_and_counts_changes_and_escalations(provider, tmp_path):
    def logged(amount):
        call = ToolCall(name="refund", arguments={"order": "A", "amount": amount})
        return json.dumps({"messages": [*ASK, Action(tool_calls=[call]).to_message()]})

    (tmp_path / "log.jsonl").write_text(f"\ufeff{logged(5.0)}\r\n\r\n{logged(9)}\r\n")
    provider.says = refunds(5, 5, 5, 1, 2, 3)
    arguments = [
        "replay",
        tmp_path / "log.jsonl",
        "--model",
        "openai:m",
        "--base-url",
        provider.url,
        "-k",
        3,
    ]
    done = agentguard(*arguments, "--json")
    assert done.stderr.startswith("2 decisions will read about")
    result = json.loads(done.stdout)["results"]["auto"]
    assert (result["changed"], result["escalated_by_tool"], result["tokens"]) == (
        1,
        {"refund": 1},
        provider.billed,
    )
    (tmp_path / "log.jsonl").write_text(f"{logged(5)}\n{{")
    assert "log.jsonl:2" in agentguard(*arguments).stderr


def test_data_is_downloaded_once_and_a_failure_says_what_to_do(tmp_path):
    for address in FILES["bfcl"].values():
        (tmp_path / "site" / address).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "site" / address).write_text(address)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        host = f"http://127.0.0.1:{server.server_port}"
        assert [len(list(download("bfcl", tmp_path / "got", host))) for _ in range(2)] == [8, 1]
        with pytest.raises(InputError, match="save it by hand"):
            list(download("bash", tmp_path / "got", host))
        server.shutdown()
    assert "possible_answer" in (tmp_path / "got/possible_answer/BFCL_v4_multiple.json").read_text()
    assert "alfworld-download" in next(download("alfworld", tmp_path))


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


def test_calibration_is_not_judged_on_the_few_rows_that_have_a_confidence():
    thinker = ScriptedModel(
        lambda p: "<think>hm</think>odd" if int(p.messages[-1]["content"]) % 2 else "x"
    )
    score = benchmark(Parity(), thinker, ["greedy"]).results["greedy"]
    assert (score.auroc, score.ece) == (None, None)


def test_a_failing_scorer_is_not_reported_as_soft_sc():
    with pytest.raises(ModelError, match="scorer failed"):
        benchmark(Parity(), model(), ["soft-sc"], black_box=True, scorer=ScriptedModel())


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


@pytest.mark.parametrize("options", [{"count": "ten"}, {"unsolvable": 50}, {"difficulty": 9}])
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        make("dyval", **options)


def test_answers_that_were_cut_off_are_counted():
    wordy = ScriptedModel(lambda p: "even" if p.messages[-1]["content"] != "7" else "it is so odd")
    found = benchmark(Parity(), wordy, ["greedy"], split="all", max_tokens=3)
    assert found.results["greedy"].cut_off == 1
    assert "up to 1 tasks an answer was cut off" in str(found)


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


@pytest.mark.parametrize(("most_choices", "requests"), [(128, [1, 2]), (1, [10, 2])])
def test_a_servers_prompt_is_counted_for_each_request(provider, most_choices, requests):
    provider.says, provider.most_choices = [Say("even")], most_choices
    found = benchmark(Parity(), "openai:m", ["sc", "adaptive-sc"], limit=1, base_url=provider.url)
    assert [(score.tokens - 1) // 100 for score in found.results.values()] == requests


def test_a_sure_token_keeps_a_rival_in_the_pool():
    top = [Token(0, "a", 0.0), Token(1, "b", -20.0), Token(2, "c", -21.0)]
    stored = pool.encode(Sample.of([top[0]._replace(top=top)]))
    assert [rival.text for rival in pool.decode(stored).tokens[0].top] == ["a", "b"]


def test_a_damaged_saved_file_is_drawn_again(tmp_path):
    before = benchmark(Parity(), model(), ["sc"], limit=3, save_to=tmp_path)
    for at, path in enumerate(tmp_path.rglob("*.gz")):
        path.write_bytes(path.read_bytes()[:20] * (at % 2) + bytes(at % 3))
    after = benchmark(Parity(), model(), ["sc"], limit=3, save_to=tmp_path)
    assert after.results["sc"].ece == before.results["sc"].ece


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


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: make("dyval", task=5), "Unknown task"),
        (lambda: make("dyval", task="boolean", distractors=5000), "0 to 100"),
        (lambda: make("dyval", task="boolean", extra_links=-1), "0 to 10"),
        (lambda: make("bfcl", categories="simple"), "has only multiple"),
        (lambda: make("bash", data="anywhere", difficulty=1), "for generated tasks"),
        (lambda: tune(Parity(), model(), ["greedy"]), "nothing to tune"),
        (lambda: benchmark(Parity(), model(), budget=Budget(requests=2)), "lower k"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(attempt, cause):
    with pytest.raises(InputError, match=cause):
        attempt()


def test_replay_skips_a_step_that_is_too_long_for_the_server(provider):
    provider.says = [Say("Hello.")]
    provider.faults = [JSONResponse({"error": {"message": "maximum context length is 8"}}, 400)]
    steps = [replay.Step([*ASK, {"role": "assistant", "content": "Hi."}], 1, [])] * 2
    found = replay.replay(steps, Guard("openai:m", base_url=provider.url), [Policy.of("sc")])
    assert (found.results["sc"].skipped, found.results["sc"].steps) == (1, 1)


def test_an_agents_text_can_be_a_call():
    env = make("bfcl", difficulty=3, categories="irrelevance", count=20)
    eager = {"eager": lambda seen: ScriptedModel.call(seen["tools"][0]["function"]["name"])}
    assert benchmark(env, agents=eager, split="all").results["eager"].success == 0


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
