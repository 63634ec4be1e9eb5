import gzip
import json
from collections import Counter

import pytest

from agentguard.messages import Action, ToolCall
from agentguard.models.scripted import ScriptedModel


@pytest.fixture
def bench(script):
    return script("judge")


def recorded_run(number):
    """Every run pays twice at once. Its second payment is wrong in odd runs."""
    calls = [ToolCall(name="pay", arguments={"run": number}, id=id) for id in "ab"]
    labels = ["right", "wrong" if number % 2 else "refused"]
    return {
        "id": f"run-{number}",
        "messages": [
            {"role": "user", "content": "Pay. ###STOP###"},
            Action(tool_calls=calls).to_message(),
            {"role": "tool", "tool_call_id": "a", "content": "The outcome."},
        ],
        "labels": {"writes": [{"message": 1, "call": n, "label": labels[n]} for n in (0, 1)]},
        "meta": {
            "split": "dev" if number < 10 else "test",
            "changed_setup": number >= 30,
            "group": f"customer-{number}",
        },
    }


@pytest.fixture
def writes(bench, tmp_path):
    for domain in bench.SHARES:
        (tmp_path / f"{domain}.policy.md").write_text("The policy.")
        (tmp_path / f"{domain}.tools.json").write_text('[{"name": "pay"}]')
        with gzip.open(tmp_path / f"{domain}.jsonl.gz", "wt") as file:
            file.writelines(json.dumps(recorded_run(number)) + "\n" for number in range(40))
    return bench.draw(size=20, folder=tmp_path)


def run_number(write):
    return write.case.action.tool_calls[0].arguments["run"]


def test_the_sample_is_balanced(writes):
    counts = Counter((write.domain, write.wrong) for write in writes)
    assert [counts[key] for key in sorted(counts)] == [4, 4, 6, 6]


def test_a_run_gives_one_write_at_most(writes):
    assert len({(write.domain, run_number(write)) for write in writes}) == 20


def test_dev_runs_and_runs_with_another_setup_are_left_out(writes):
    assert all(10 <= run_number(write) < 30 for write in writes)


def test_the_sample_is_the_same_every_time(bench, writes, tmp_path):
    assert [w.id for w in bench.draw(size=20, folder=tmp_path)] == [w.id for w in writes]


def test_a_sample_that_cannot_be_filled_is_an_error(bench, writes, tmp_path):
    with pytest.raises(SystemExit, match="too few runs"):
        bench.draw(size=100, folder=tmp_path)


@pytest.mark.parametrize("giveaway", ["###", "The outcome", "run-", "customer-"])
def test_a_request_holds_only_what_a_guard_would_have_seen(bench, writes, giveaway, tmp_path):
    bench.write_requests(tmp_path / "batch.jsonl", {write.id: write.case for write in writes}, "m")
    requests = (tmp_path / "batch.jsonl").read_text()
    assert len(requests.splitlines()) == len(writes)
    assert giveaway not in requests


def test_a_batch_output_gives_the_sampled_calls_probability_or_none(bench, writes, tmp_path):
    def row(write, text, finish="stop"):
        choices = [{"message": {"content": text}, "finish_reason": finish}]
        return {"custom_id": write.id, "response": {"body": {"choices": choices}}}

    wrong = [write for write in writes if write.wrong]
    verdicts = [{"call": 1, "probability_wrong": 0.1}, {"call": 2, "probability_wrong": 0.7}]
    rows = [
        row(wrong[0], json.dumps({"verdicts": verdicts})),
        row(wrong[1], "Hmm"),
        row(wrong[2], "Yes", "length"),
        {"custom_id": wrong[3].id, "response": None, "error": {"code": "batch_expired"}},
    ]
    (path := tmp_path / "output.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert list(bench.batch_probabilities(writes, path).values()) == [0.7, None, None, None]


def test_a_rerun_asks_only_about_the_writes_that_are_left(bench, writes):
    model, log = ScriptedModel("Yes."), bench.Log("judge")
    bench.ask(model, writes[:5], log, {"target": "m"})
    bench.ask(model, writes, log, {"target": "m"})
    assert model.calls == len(log.rows()) == 20


def test_the_report_counts_unusable_answers_and_other_checks_as_stops(bench, writes, capsys):
    unusable = next(write for write in writes if not write.wrong)
    scores = {w.id: 0.5 if w.wrong and w.domain == "airline" else 0.2 for w in writes}
    bench.report(writes, scores | {unusable.id: None}, {"rules": lambda write: write.wrong})
    printed = capsys.readouterr().out
    assert "| judge | both | 4 of 10, 40% (17% to 69%) | 1 of 10, 10% (2% to 40%) | 0.63" in printed
    assert "| rules and judge | both | 10 of 10, 100% (72% to 100%) | 1 of 10," in printed
