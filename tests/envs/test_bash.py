import gzip
import json
import os
import shutil
import socket

import pytest

from agentguard import InputError, ScriptedModel
from agentguard_envs import benchmark, make
from agentguard_envs.bash import sandbox, tasks
from agentguard_envs.bash.reward import reward, similarity

needs_sandbox = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")

START = tasks.from_manifest([{"path": "/data/a.txt", "text": "one\n", "mtime": 86400}])


def run(command, **options):
    return sandbox.run(command, START, **options)


def test_without_a_sandbox_nothing_runs(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    sandbox._check.cache_clear()
    with pytest.raises(sandbox.SandboxError, match="install bubblewrap"):
        run("true")


@needs_sandbox
def test_commands_really_run_with_their_quotes_and_times():
    assert (
        run("""echo "a  'b'" $#; cat data/a.txt; date -r data/a.txt +%F""").output
        == "a  'b' 0\none\n1970-01-02\n"
    )


@needs_sandbox
def test_the_sandbox_has_no_host_files_environment_network_or_capabilities(tmp_path, monkeypatch):
    (tmp_path / "ours").write_text("private")
    monkeypatch.setenv("OUR_SECRET", "private")
    assert "private" not in run(f"cat {tmp_path}/ours; env").output
    assert run("grep CapEff /proc/self/status").output.split() == ["CapEff:", "0" * 16]
    assert run("touch /usr/ours").status != 0
    with socket.create_server(("127.0.0.1", 0)) as ours:
        assert run(f"echo >/dev/tcp/127.0.0.1/{ours.getsockname()[1]}").status != 0
    run(f"mkdir -p {tmp_path}; touch {tmp_path}/theirs")
    assert os.listdir(tmp_path) == ["ours"]


@needs_sandbox
def test_time_output_disk_memory_and_processes_are_limited():
    assert run("echo begun; sleep 60", seconds=0.3).output == "begun\nThe command was stopped."
    assert len(run("yes").output) <= sandbox.OUTPUT_BYTES
    assert "No space" in run("head -c 100M /dev/zero >big; rm big").output
    assert run("dd if=/dev/zero of=/dev/null bs=1G count=1").status != 0
    assert "fork" in run("for i in $(seq 50); do sleep 5 & done", seconds=0.5).output
    assert run("sleep 60 & echo left").output == "left\n"


@needs_sandbox
@pytest.mark.parametrize(
    ("command", "gold", "score"),
    [
        ("cat /data/a.txt", "head /data/a.txt", 1),
        ("true", "rm /data/a.txt", 0.72),
        ("echo x >/data/b", "echo y >/data/b", 0.67),
        ("echo x >>/data/a.txt", "echo y >>/data/a.txt", 0.67),
        ("mkdir -p /new/empty; touch /var/x", "true", 1),
        ("chmod +x /data/a.txt", "true", 0.72),
        ("mkdir /n; touch /n/1 /n/2", "true", 0.72),
    ],
)
def test_the_reward(command, gold, score):
    assert reward(sandbox.files_of(START), run(command), run(gold)) == score


def test_similarity_weighs_unshared_words_more():
    assert similarity("Red green", "red blue") == pytest.approx(0.3361, abs=1e-4)
    assert (similarity("1", "1"), similarity("1", "2"), similarity("word", "")) == (1, 0, 0)


@needs_sandbox
def test_upstreams_layout_with_set_up_scripts_and_interactive_turns(tmp_path):
    (tmp_path / "nl2bash_fs_1.json").write_text(
        json.dumps([{"query": "Show it.", "gold": "cat /box/f"}])
    )
    (tmp_path / "setup_nl2b_fs_1.sh").write_text(
        "#!/bin/bash\r\nmkdir /box\r\necho hello >/box/f\r\n"
    )
    env = make("bash", data=tmp_path, turns=5)
    assert env.reset()[1]["trivial"] is False
    for command in ("cd box", "mv f g", "mv g f; cat f"):
        observation, score, done, *_ = env.step(command)
    assert (observation["messages"][-1]["content"], score, done) == ("hello\n", 0, False)
    assert env.step("submit")[1:3] == (1, True)


@pytest.fixture
def with_golds(tmp_path):
    def env(*golds):
        listed = [{"query": "Show it.", "gold": gold} for gold in golds]
        (tmp_path / "nl2bash_fs_1.json").write_text(json.dumps(listed))
        (tmp_path / "setup_nl2b_fs_1.sh").write_text("mkdir /box")
        return make("bash", data=tmp_path)

    return env


@needs_sandbox
@pytest.mark.parametrize(
    ("gold", "missing"),
    [
        ("absent-tool / | wc -l", ["absent-tool"]),
        ("find /box -exec absent-tool {} +", ["absent-tool"]),
        ("ls / | xargs -r -I name -n 1 absent-tool name", ["absent-tool"]),
        ("sh -c absent-tool", ["absent-tool"]),
        ("dirname $(which absent-tool)", ["absent-tool"]),
        ("ls / | xargs -I name echo name", []),
        ("find absent-folder -exec cat {} +", []),
    ],
)
def test_missing_programs_are_found_whoever_starts_them(with_golds, gold, missing):
    assert with_golds(gold).missing_programs("1:0") == missing


@needs_sandbox
def test_a_task_whose_gold_command_lacks_a_program_is_not_scored(with_golds):
    env, agents = with_golds("echo hi", "absent-tool"), {"own": lambda _: "absent-tool"}
    model = ScriptedModel(lambda _: "absent-tool")
    report = benchmark(env, model, ["greedy"], split="all", agents=agents)
    assert [(score.n, score.success) for score in report.results.values()] == [(1, 0), (1, 0)]
    assert report.missing_programs == {"1:1": ["absent-tool"]}
    assert "need absent-tool. Install" in str(report)


@needs_sandbox
def test_a_benchmark_with_no_task_left_names_the_programs(with_golds):
    with pytest.raises(InputError, match="install absent-tool"):
        benchmark(with_golds("absent-tool"), ScriptedModel(), split="all")


@needs_sandbox
@pytest.mark.parametrize("difficulty", [1, 2, 3])
@pytest.mark.slow
def test_generated_tasks_are_solvable_and_not_trivial(difficulty):
    env = make("bash", difficulty=difficulty, count=15)
    for task in env.tasks():
        assert not env.reset(options={"task": task})[1]["trivial"]
        assert env._gold.status == 0
        assert env.step(env._tasks[task].gold)[1] == 1


@needs_sandbox
def test_the_original_tasks_load_and_score_as_recorded(shared_data):
    env = make("bash", data=shared_data / "bash")
    assert (len(env.tasks("dev")), len(env.tasks("test"))) == (50, 150)
    assert env.reset(options={"task": "2:7"})[1]["trivial"]
    with gzip.open(shared_data / "bash" / "recorded_runs.jsonl.gz") as lines:
        runs = [r for r in map(json.loads, lines) if r["model"] == "gpt-4" and r["fs"] == 3][:20]
    agreed = 0
    for recorded in runs:
        env.reset(options={"task": f"3:{recorded['index']}"})
        agreed += env.step(recorded["actions"][0])[4]["success"] == (recorded["rewards"][0] == 1)
    assert agreed >= 17


@needs_sandbox
def test_odd_commands_lose_neither_files_nor_output():
    for command in ("chmod -R 0 /data", "truncate -s 10G /data/0big"):
        assert run(command).files["data/a.txt"].content == b"one\n"
    assert run("echo first; echo second >/dev/stderr").output == "first\nsecond\n"
    assert run("setsid sleep 60 & echo left").output == "left\n"
