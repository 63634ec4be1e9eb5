import json

import pytest

from agentguard import Guard, InputError, ScriptedModel
from agentguard.backtest import backtest, batch, judge_cases, read_answers, write_requests
from testkit.rules import answered, logged

GUARD = Guard(read_only=["lookup"])


@pytest.fixture
def requests_of(tmp_path):
    def write(steps):
        write_requests(tmp_path / "in.jsonl", judge_cases(GUARD.config.gate, steps, now=0), "m")
        return list(map(json.loads, (tmp_path / "in.jsonl").read_text().splitlines()))

    return write


def output_line(request, text, finish_reason="stop"):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    response = {"status_code": 200, "body": {"choices": [choice]}}
    return {"custom_id": request["custom_id"], "response": response, "error": None}


def test_the_file_holds_the_requests_that_a_live_judge_gets(steps, requests_of):
    asked = []
    judge = ScriptedModel(lambda prompt: asked.append(list(prompt.messages)) or "Yes.", remote=True)
    backtest(GUARD.replace(verify=judge), steps, now=0)
    assert [request["body"]["messages"] for request in requests_of(steps)] == asked


def test_credentials_stay_out_of_the_file(steps_of, requests_of):
    calls = [answered("act", "ok", password=f"hunter2hunter{n}") for n in (1, 2)]
    assert "hunter2" not in json.dumps(requests_of(steps_of(logged("c", *calls))))


def test_answers_reach_their_steps_and_a_missing_one_stops_its_call(steps, requests_of, tmp_path):
    cleared, doubted, cut_off, failed = requests_of(steps)
    rows = [
        {"custom_id": failed["custom_id"], "response": None, "error": {"code": "batch_expired"}},
        output_line(doubted, "No: too much."),
        output_line(cut_off, "Yes", "length"),
        output_line(cleared, "Yes."),
    ]
    (tmp_path / "out.jsonl").write_text("\n".join(map(json.dumps, rows)))
    report = backtest(GUARD, steps, answers=read_answers(tmp_path / "out.jsonl"))
    names = [[s.name for s in c.objections] for c in report.calls if c.call.name == "refund"]
    assert names == [[], ["judge"], ["check_failed"], ["check_failed"]]


def test_answers_to_other_traces_are_an_error(steps):
    with pytest.raises(InputError, match="answers none of these steps"):
        backtest(GUARD, steps, answers={"other": "Yes."})


def test_the_requests_are_not_taken_for_answers(steps, requests_of, tmp_path):
    requests_of(steps)
    with pytest.raises(InputError, match=r"in\.jsonl:1 is not a line of a batch's output"):
        read_answers(tmp_path / "in.jsonl")


@pytest.mark.parametrize("limit", ["MAX_REQUESTS", "MAX_BYTES"])
def test_a_batch_past_the_providers_limit_is_an_error(steps, requests_of, monkeypatch, limit):
    monkeypatch.setattr(batch, limit, 3)
    with pytest.raises(InputError, match="use fewer traces"):
        requests_of(steps)
