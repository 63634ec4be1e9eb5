import json

import openai
import pytest
import servers

from agentguard import Decision, Guard, ScriptedModel
from agentguard_langgraph import command, demo
from testkit import SMOL
from testkit.cli import AGENTGUARD, agentguard
from testkit.provider import Say, refunds
from testkit.shop import ASK, TOOLS


def test_ask_prints_the_decision_and_its_tree(provider):
    provider.says = [Say("Paris", probability=0.9)]
    printed = agentguard(
        "ask", "Capital?", "--model", "openai:m", "--base-url", provider.url
    ).stdout
    assert "confidence  0.90, from logprobs" in printed
    assert "├─ 0.90 Paris ∎" in printed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ask_reads_tools_and_prints_json(provider, tmp_path, encoding):
    provider.says = refunds(5)
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS), encoding)
    model = ["--model", "openai:m", "--base-url", provider.url]
    printed = agentguard(
        "ask", "Refund", *model, "--tools", tmp_path / "tools.json", "--json"
    ).stdout
    assert Decision.model_validate_json(printed).action.tool_calls[0].name == "refund"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ask", "hi"], "--model"),
        (["ask", "hi", "--model", "gpt"], "use hf:NAME"),
        (["ask", "hi", "--model", "hf:x", "-k", "0"], "k is 0"),
        (["ask", " ", "--model", "hf:x"], "empty"),
        (["ask", "hi", "--model", "hf:x", "--tools", "none.json"], "Cannot read tools"),
        (["serve", "--model", "hf:x", "--prose", "note"], "TOOL.ARGUMENT"),
    ],
)
def test_errors_are_one_line(arguments, words):
    failed = agentguard(*arguments)
    assert (failed.returncode > 0, failed.stdout, failed.stderr.count("\n")) == (True, "", 1)
    assert words in failed.stderr


@pytest.mark.slow
def test_doctor_says_which_basis_the_guard_will_use(provider):
    provider.most_choices = 1
    provider.next_say = lambda body: (
        Say(calls=[("get_weather", {"city": "Paris"})])
        if "tools" in body
        else Say("Red", probability=0.8)
    )
    arguments = ["doctor", "--model", "openai:m", "--base-url", provider.url]
    report = json.loads(agentguard(*arguments, "--json").stdout)
    works = {name for name, check in report["checks"].items() if check["works"]}
    assert works == {"logprobs_on_text", "logprobs_before_temperature"}
    assert (report["basis_for_text"], report["basis_for_tool_calls"]) == ("logprobs", "votes")
    assert (
        "basis for tool calls                  scorer"
        in agentguard(*arguments, "--scorer", f"hf:{SMOL}").stdout
    )


def test_serve_guards_with_the_options_given(provider):
    provider.says = refunds(5)
    arguments = [
        "serve",
        "--model",
        "openai:m",
        "--base-url",
        provider.url,
        "--per-tool",
        "refund=always",
    ]
    with servers.serving([*AGENTGUARD, *arguments], {"AGENTGUARD_TOKEN": "t"}) as address:
        client = openai.OpenAI(base_url=address, api_key="t")
        message = (
            client.chat.completions.create(model="m", messages=ASK, tools=TOOLS).choices[0].message
        )
        busy = agentguard(*arguments, "--port", client.base_url.port)
    assert (message.tool_calls, "always need approval" in message.content) == (None, True)
    assert "choose another --port" in busy.stderr


@pytest.mark.slow
def test_the_demo_finishes_on_a_real_model_without_a_terminal():
    finished = agentguard("demo", "--model", f"hf:{SMOL}")
    assert finished.returncode == 0
    assert finished.stdout.count("from logprobs") == len(demo.REQUESTS)


def test_the_demo_runs_what_the_person_picks_and_what_the_agent_corrects(monkeypatch):
    def step(prompt):
        asked = [int(word) for word in prompt.messages[0]["content"].split() if word.isdigit()]
        amounts = [50] if prompt.turns_sent_back else asked or [2, 3, 4, 5]
        return {
            ScriptedModel.call("refund", order="X", dollars=n): 1 / len(amounts) for n in amounts
        }

    answers, lines = iter(["what?", "9", "2"]), []
    monkeypatch.setattr("typer.prompt", lambda *_, **__: next(answers))
    demo.run_demo(Guard(ScriptedModel(step), seed=0), lines.append, command._review)
    second = "\n".join(lines).split("  2. ")[1].split("dollars=")[1][0]
    assert [line.split()[3] for line in lines if "tool ran" in line] == ["20", second, "50"]
