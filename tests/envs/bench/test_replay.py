import json

import pytest
from starlette.responses import JSONResponse

from agentguard import (
    Action,
    Guard,
    ToolCall,
)
from agentguard.backtest import LoggedStep
from agentguard.selection import as_policy
from agentguard.traces import Conversation
from agentguard_envs.bench import replay
from testkit.cli import agentguard
from testkit.provider import Say, refunds
from testkit.shop import ASK


@pytest.mark.slow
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
    assert [change["logged"] for change in result["changes"]] == ['refund(order="A", amount=9)']
    (tmp_path / "log.jsonl").write_text(f"{logged(5)}\n{{")
    assert "log.jsonl:2" in agentguard(*arguments).stderr


def test_replay_skips_a_step_that_is_too_long_for_the_server(provider):
    provider.says = [Say("Hello.")]
    error = {"message": "maximum context length is 8", "code": "context_length_exceeded"}
    provider.faults = [JSONResponse({"error": error}, 400)]
    steps = [LoggedStep(Conversation("c", [*ASK, {"role": "assistant", "content": "Hi."}]), 1)] * 2
    found = replay.replay(steps, Guard("openai:m", base_url=provider.url), [as_policy("sc")])
    assert (found.results["sc"].skipped, found.results["sc"].steps) == (1, 1)
