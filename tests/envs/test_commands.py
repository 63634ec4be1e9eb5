import json
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from agentguard import (
    InputError,
)
from agentguard_envs.downloads import FILES, download
from testkit import SMOL
from testkit.cli import agentguard
from testkit.provider import Say


@pytest.mark.slow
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
