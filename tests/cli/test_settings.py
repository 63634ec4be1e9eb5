"""`agentguard settings`."""

import json

import pytest
from typer.testing import CliRunner

from agentguard.cli import build
from agentguard.config import UNRECORDED
from testkit.live import observed_refunds, poll


@pytest.fixture
def guard(lite):
    return observed_refunds(lite, "shop")


@pytest.fixture
def run(lite, guard):
    def result_of(*arguments, agent="shop"):
        options = ["--store", lite.location, "--agent", agent]
        result = CliRunner().invoke(build(), ["settings", *map(str, arguments), *options])
        poll(lite, "shop")
        return " ".join(f"{result.output} {result.exception or ''}".split())

    return result_of


def test_without_yes_a_script_sees_the_backtest_and_saves_nothing(run, guard):
    printed = run("set", "mode=enforce", "escalate_below=0.8")
    assert "Steps below their threshold 0 of 3 (0%) 2 of 3 (67%)" in printed
    assert guard.config.gate.mode == "observe"


def test_changes_add_up_and_can_be_unset_and_rolled_back(run, guard, tmp_path):
    rule = 'name = "cap"\ntools = "refund"\nrequire = "args.amount < 50"\nmessage = "No."'
    (tmp_path / "r.toml").write_text(f"[[rules]]\n{rule}")
    states = []
    for command in (
        ["set", "mode=enforce"],
        ["set", "--rules", tmp_path / "r.toml"],
        ["set", "--unset", "mode"],
        ["rollback"],
        ["rollback", 0],
    ):
        run(*command, "--yes")
        states.append(f"{guard.config.gate.mode} {len(guard.config.gate.rules)}")
    assert states == ["enforce 0", "enforce 1", "observe 1", "enforce 1", "observe 0"]


def test_a_second_rollback_does_not_restore_the_change(run, guard):
    run("set", "mode=enforce", "--yes")
    run("rollback", "--yes")
    assert "Version 1 has been undone already" in run("rollback", "--yes")
    assert guard.config.gate.mode == "observe"


def test_a_backtest_uses_the_live_rules(run, guard, lite, tmp_path):
    rule = 'name = "cap"\ntools = "refund"\nrequire = "args.amount < 0"\nmessage = "No."'
    (tmp_path / "r.toml").write_text(f"[[rules]]\n{rule}")
    (tmp_path / "own.toml").write_text('live_settings = true\nagent = "shop"')
    run("set", "--rules", tmp_path / "r.toml", "--yes")
    command = ["backtest", "--config", str(tmp_path / "own.toml"), "--store", lite.location]
    assert "stopped 3 of 3 calls" in CliRunner().invoke(build(), command).output
    assert [rule.name for rule in guard.replace(**UNRECORDED).config.gate.rules] == ["cap"]


def test_the_history_names_each_author_and_change(run):
    run("set", "mode=enforce", "--author", "on-call", "--yes")
    (version,) = json.loads(run("history", "--json"))
    assert (version["author"], version["note"]) == ("on-call", "mode: observe -> enforce")


def test_show_says_where_each_setting_is_from(run):
    run("set", "audit_rate=0.1", "--yes")
    assert "deployment 0.5 audit_rate store 0.1 read_only code lookup" in run("show")


def test_a_misspelt_agent_is_refused(run):
    assert "live settings are: shop" in run("set", "mode=enforce", "--yes", agent="shpo")
