"""The scripts in examples/, and their work done again on the command line."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from agentguard import Guard, ScriptedModel, calibrate
from testkit.cli import agentguard
from testkit.shop import ASK, TOOLS, refund

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def output_of(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        names = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out, names

    return output_of


def test_the_guard_first_observes_a_doubtful_write_and_then_holds_it(run):
    observing, enforcing = run("guard_an_agent")[0].split("Enforcing")
    assert re.findall(r"watered the (\w+) for (\d+)", observing) == [
        ("basil", "2"),
        ("ferns", "30"),
    ]
    assert "would have paused 1 of 4 steps" in observing
    assert re.findall(r"watered the (\w+) for (\d+)", enforcing) == [("basil", "2"), ("ferns", "3")]
    assert enforcing.count("paused: Confidence 0.33") == 1


@pytest.mark.slow
def test_a_calibration_sends_the_doubtful_writes_to_review(run):
    printed, _ = run("calibrate_and_review")
    assert "At a threshold of 0.69, at most 10%" in printed
    assert "From 120 labels" in printed
    assert re.findall(r"edit +water\(bed=(\d+)", printed) == ["203", "208", "215"]
    assert "19 of 20 new beds" in printed


def test_the_goal_that_fails_most_is_found_in_a_made_up_week_and_in_a_file(run, tmp_path):
    printed, names = run("find_failing_goal")
    assert int(re.match(r"300 conversations, (\d+) goals", printed)[1]) <= 6
    chats = list(names["store"].conversations())
    sensors = sum(bool(re.search("humidity|moisture", c.messages[0]["content"])) for c in chats)
    assert re.search(rf"Fails most: .*[Hh]umidity.* of {sensors} unfinished", printed)
    cut_short = {chat.id for chat in chats if len(chat.messages) < 6}
    assert {c.id for c in names["analysis"].conversations if not c.complete} == cut_short
    printed, _ = run("find_failing_goal", names["write_week"](tmp_path / "week.jsonl", 150))
    assert printed.startswith("150 conversations")


def test_two_policies_are_compared_on_every_task(run):
    printed, _ = run("compare_policies")
    (greedy, voted) = re.findall(r"^(\w+) +40 +([\d.]+)", printed, re.M)
    assert (greedy, voted[0]) == (("greedy", "75.0"), "sc")
    assert f" {float(voted[1]) - 75:+.1f} (" in printed


def test_the_commands_say_when_a_skipped_audit_holds_labels_back(lite):
    guard = Guard(ScriptedModel(refund(5)), store=lite, audit_rate=1, k=2)
    for number in range(4):
        guard.decide(ASK, TOOLS, conversation_id=str(number))
    guard.flush()
    store = ["--store", lite.location]
    shown = agentguard("review", "--audits", *store, input="s\ny\ny\ny\n").stdout
    assert re.findall(r"\((\d) waiting", shown) == ["4", "4", "3", "2"]
    assert "Audits to label, with --audits: 1." in shown
    refused = agentguard("calibrate", "--risk", "5%", *store).stderr
    assert "a risk of 5%" in refused
    assert all("until every older step has one: 3." in text for text in (shown, refused))


def test_labels_can_be_bare_confidences_and_their_calibration_reaches_the_store(lite, tmp_path):
    labels = [(n / 1000, n >= 700 or n % 2 == 0) for n in range(600, 1000)]
    (tmp_path / "l.csv").write_text(
        "confidence,correct\n" + "".join(f"{c},{ok}\n" for c, ok in labels)
    )
    lite.put_document("calibration", {})
    options = ["--risk", 0.05, "--store", lite.location, "--out", tmp_path / "c.json"]
    agentguard("calibrate", tmp_path / "l.csv", *options)
    assert (
        0.66 < lite.document("calibration")["threshold"] == calibrate(labels, 0.05).threshold < 0.7
    )
