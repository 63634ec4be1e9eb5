import json

import pytest

from agentguard import Store
from agentguard.backtest.drafting import as_toml
from agentguard.risk.rules import Rule
from testkit.cli import agentguard
from testkit.provider import Say
from testkit.rules import REFUND_LIMIT, refund_log
from testkit.shop import TOOLS

RULE = as_toml(Rule(**REFUND_LIMIT))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.jsonl").write_text(refund_log())
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    (tmp_path / "agentguard.toml").write_text(RULE)
    return tmp_path


def test_files_are_backtested_with_their_labels(folder):
    (folder / "labels.csv").write_text("conversation,message,correct\nlarge,3,no\nfine,3,yes\n")
    done = agentguard("backtest", "log.jsonl", "--labels", "labels.csv", "--json")
    assert json.loads(done.stdout)["rules"]["limit"]["wrong"] == {"stopped": 1, "of": 1}


def test_the_configurations_store_is_read_and_its_model_is_not_loaded(folder):
    Store(folder / "s.db").import_files("log.jsonl")
    (folder / "agentguard.toml").write_text(f'model = "hf:no/such"\nstore = "s.db"\n{RULE}')
    assert "stopped 3 of 8 calls in 4 conversations" in agentguard("backtest").stdout


def test_a_misspelt_tool_is_an_error(folder):
    (folder / "agentguard.toml").write_text(RULE.replace('"refund"', '"pay_back"'))
    done = agentguard("backtest", "log.jsonl", "--tools", "tools.json")
    assert "no tool named 'pay_back'" in done.stderr


def test_a_judge_is_announced_and_counted(folder, provider, monkeypatch):
    provider.says = [Say("No: the user did not ask for it.")]
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    (folder / "agentguard.toml").write_text(
        f'model = "openai:m"\nbase_url = "{provider.url}"\nverify = "self"\nread_only = ["lookup"]'
    )
    done = agentguard("backtest", "log.jsonl", "--json")
    assert "each of 4 steps with a write" in done.stderr
    assert json.loads(done.stdout)["signals"]["judge"]["calls"]["stopped"] == 4


def test_drafted_rules_are_printed_and_saved(folder, provider):
    provider.says = [Say(f"```toml\n{RULE}\n```")]
    (folder / "policy.md").write_text("Never refund more than the total.")
    model = ["--model", "openai:m", "--base-url", provider.url]
    done = agentguard(
        "rules", "draft", "log.jsonl", *model, "--instructions", "policy.md", "--out", "new.toml"
    )
    assert RULE in done.stdout
    saved = (folder / "new.toml").read_text()
    assert RULE in saved
    assert "refund(" in done.stdout
    assert "refund(" not in saved, "the file goes into version control, so it quotes no call"
    assert "Usable rules: 1. Left out: 0. They are saved in new.toml." in done.stderr


def test_drafting_never_overwrites_a_file():
    done = agentguard("rules", "draft", "--model", "openai:m", "--out", "agentguard.toml")
    assert "must name a new file" in done.stderr


def test_the_judge_can_answer_through_a_batch(folder):
    (folder / "agentguard.toml").write_text('verify = "hf:no/such"\nread_only = ["lookup"]')
    agentguard("backtest", "log.jsonl", "--judge-requests", "in.jsonl", "--judge-model", "m")
    body = {"choices": [{"message": {"content": "No."}, "finish_reason": "stop"}]}
    with (folder / "out.jsonl").open("w") as out:
        for request in map(json.loads, (folder / "in.jsonl").read_text().splitlines()):
            print(json.dumps({**request, "response": {"body": body}}), file=out)
    done = agentguard("backtest", "log.jsonl", "--judge-answers", "out.jsonl", "--json")
    assert json.loads(done.stdout)["signals"]["judge"]["calls"]["stopped"] == 4
