"""Narrowing a command to one of the agents that share a store."""

import json

import pytest

from agentguard import InputError, ReviewQueue
from agentguard.store.agents import names
from agentguard.store.calibrations import agent_of, latest_calibration
from testkit.chats import support_logs
from testkit.cli import in_process
from testkit.dashboard import record_audit, two_agents


@pytest.fixture
def run(lite, tmp_path):
    two_agents(lite, tmp_path)
    return lambda *words, agent: in_process(*words, "--store", lite.location, "--agent", agent)


def test_review_lists_one_agents_items(run):
    assert [i["agent"] for i in json.loads(run("review", "--json", agent="billing"))] == ["billing"]


def test_export_has_an_agents_recorded_and_imported_conversations(run):
    ids = [json.loads(line)["id"] for line in run("export", agent="returns").splitlines()]
    assert [id.partition("-")[0] for id in ids] == ["returns"] * 5


def test_an_empty_name_means_the_whole_store(run):
    assert len(run("export", agent="").splitlines()) == 7


def test_deleting_by_age_takes_only_the_agents_old_conversations(run, lite):
    assert run("delete", "--older-than", 30, agent="billing").endswith(": 0\n")
    assert run("delete", "--older-than", 30, agent="returns").endswith(": 1\n")
    run("delete", "--older-than", 1e-9, agent="returns")
    assert (len(lite.ids()), names(lite.database)) == (2, ["billing"])


@pytest.mark.parametrize(
    ("words", "agent", "message"),
    [
        (["returns-imported"], "billing", "not one of the agent"),
        (["--keep", 1], "billing", "whole store"),
        (["--older-than", 0], "billing", "above 0"),
        (["--older-than", 1], "biling", "billing, returns"),
    ],
)
def test_a_delete_that_does_not_fit_the_agent_deletes_nothing(run, lite, words, agent, message):
    with pytest.raises(InputError, match=message):
        run("delete", *words, agent=agent)
    assert len(lite.ids()) == 7


def test_backtest_reads_one_agents_calls(run, tmp_path):
    (config := tmp_path / "agentguard.toml").write_text('agent = "returns"')
    report = json.loads(run("backtest", "--config", config, "--json", agent="billing"))
    assert report["conversations"] == 2


def test_each_agent_keeps_its_own_calibration(lite, tmp_path):
    for agent in ("billing", "returns"):
        for number in range(4):
            id = record_audit(lite, f"{agent}-{number}", agent=agent)
            ReviewQueue(lite).label(id, True, reviewer="Ann")
        common = "--store", lite.location, "--out", tmp_path / "out.json"
        in_process("calibrate", "--risk", 0.6, "--agent", agent, *common)
    assert agent_of(latest_calibration(lite, "billing")) == "billing"


def test_an_analysis_of_one_agent_does_not_replace_the_stores(run, lite, tmp_path):
    chats = tmp_path / "chats.jsonl"
    chats.write_text("\n".join(json.dumps(chat.to_json()) for chat in support_logs()[::5]))
    run("import", chats, agent="support")
    assert len(json.loads(run("analyze", "--json", agent="support"))["conversations"]) == 18
    assert lite.document("analysis") is None
