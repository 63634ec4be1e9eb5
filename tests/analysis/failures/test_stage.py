import json

import pytest

from agentguard import ScriptedModel
from agentguard.analysis import Analysis, analyze
from agentguard.store.issues import patterns
from agentguard.traces import Conversation
from testkit.analyses import analysed, broken_refunds
from testkit.chats import says, support_chat, support_logs, user

ERROR = "handle_refund fails with “Error: card … expired”"


def judge(prompt):
    question = prompt.messages[-1]["content"]
    if "The cause: Expired cards" in question:
        return "Check the card's date first."
    return (
        "Expired cards are charged." if ">>> assistant" in question and "4007" in question else ""
    )


def finished(goal, numbers):
    return [support_chat(goal, number) for number in numbers]


@pytest.fixture
def logs():
    return finished("refund", range(20)) + finished("password", range(20)) + broken_refunds()


def test_a_recurring_error_is_the_first_thing_to_fix(lite, logs):
    analysis = analysed(lite, logs)
    (issue,) = analysis.fix_first
    assert (issue.title, issue.conversations, len(issue.goals)) == (ERROR, 8, 1)
    assert [example.message for example in issue.examples] == [3, 3, 3]
    assert f"1. {ERROR}" in str(analysis)


def test_leaving_out_the_usual_write_is_an_issue(lite, logs):
    lazy = finished("password", range(50, 53))
    for chat in lazy:
        chat.messages[3:6] = [says("Noted. Anything else?")]
    issues = analysed(lite, logs + finished("password", range(60, 90)) + lazy).issues
    assert ("missing_write", "handle_password") in [(issue.kind, issue.tool) for issue in issues]


def test_marks_teach_it_a_failure_that_has_no_symptom(lite):
    logs = finished("refund", range(40)) + finished("password", range(40))
    lite.add(logs)
    lite.set_outcomes({c.id: c.id.startswith("refund") for c in logs[::2]})
    analysis = analyze(lite)
    likely = {finding.id for finding in analysis.conversations if finding.likely_failed}
    assert (analysis.risk_method, likely) == ("learned", {c.id for c in logs[40:]})
    assert analysis.fix_first[0].tool == "handle_password"


def test_a_model_judges_a_cause_once(lite, logs):
    model = ScriptedModel(judge)
    analysed(lite, logs, model=model, goals="local")
    calls = model.calls
    issue = analyze(lite, model=model, goals="local").issues[0]
    assert issue.cause == "Expired cards are charged."
    assert issue.advice == "Check the card's date first."
    assert model.calls == calls
    assert analyze(lite).issues[0].cause == issue.cause


@pytest.mark.parametrize(("script", "note"), [(" ", "empty answer"), (lambda _: 1 / 0, "failed")])
def test_a_model_that_cannot_judge_costs_only_the_cause(lite, logs, script, note):
    analysis = analysed(lite, logs, model=ScriptedModel(script), goals="local")
    assert (analysis.issues[0].cause, note in analysis.notes[-1]) == (None, True)


def test_deleting_conversations_erases_the_cause_and_then_the_error(store, logs):
    issue = analysed(store, logs, model=ScriptedModel(judge), goals="local").issues[0]
    store.delete(issue.examples[-1].conversation)
    assert patterns(store.database)[issue.id].cause is None
    store.delete(*(chat.id for chat in broken_refunds()))
    assert issue.id not in patterns(store.database)


def test_the_report_holds_its_examples_but_not_the_system_prompt(lite, logs):
    for chat in logs:
        chat.messages.insert(0, {"role": "system", "content": "A trade secret."})
    analysis = analysed(lite, logs)
    assert ("card 4007 expired" in analysis.to_html(), "secret" in analysis.to_html()) == (
        True,
        False,
    )
    assert "card 4007" not in analysis.model_dump_json()


def test_an_analysis_of_version_1_opens(lite):
    saved = json.loads(analysed(lite, support_logs(failing=["refund"])).model_dump_json())
    del saved["issues"], saved["risk_method"]
    for goal in saved["goals"]:
        del goal["failed"], goal["went_wrong"], goal["health"]
    opened = Analysis.model_validate(saved | {"version": 1})
    assert (opened.goals[0].went_wrong, opened.goals[0].health) == (15, 0.5)
    assert opened.goals[0].name in opened.to_html()


def test_one_conversation_has_a_risk_and_no_issue(lite):
    analysis = analysed(lite, [Conversation("1", [user("Refund my lamp")])])
    assert (analysis.conversations[0].failure_risk, analysis.issues) == (0.5, [])
