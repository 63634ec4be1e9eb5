import json

import pytest

from agentguard.store import importer
from agentguard.traces.checks import signs_in
from testkit.chats import calls, otlp, result, says, span, user
from testkit.imports import as_csv, report_of

SYSTEM = {"role": "system", "content": "s"}
PROSE = "This sentence is long enough to count as prose. " * 9


@pytest.mark.parametrize(
    ("messages", "signs"),
    [
        ([SYSTEM, user("a"), calls("f"), result("r"), says("b")], set()),
        ([user("a")], set()),
        ([user('{"order": 7}'), says('["a", "b"]')], set()),
        ([], {"empty"}),
        ([user("a"), calls("")], {"nameless"}),
        ([user("a"), calls("f"), result("r"), result("r")], {"uncalled"}),
        ([SYSTEM, says("b")], {"no user"}),
        ([user("a"), SYSTEM], {"no assistant"}),
        ([user(None), says(None)], {"no text"}),
        ([user(json.dumps([user("a")]))], {"encoded"}),
        ([user(json.dumps(json.dumps({"messages": []})))], {"encoded"}),
        ([user("role='user' content='a'")], {"encoded"}),
    ],
)
def test_each_sign_of_a_misread_is_seen(messages, signs):
    assert signs_in(messages) == signs


def test_a_warning_counts_the_conversations_and_names_one(tmp_path):
    chats = [{"id": id, "messages": [says("b")]} for id in "xy"]
    (warning,) = report_of(tmp_path, json.dumps(chats)).warnings
    assert warning.startswith("2 conversations, such as 'x', have no user message")


def test_a_conversation_is_judged_only_once_it_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(importer, "_BATCH_MESSAGES", 1)
    assert report_of(tmp_path, "session,role,text\ns,bot,a\ns,user,b\n").warnings == []


@pytest.mark.parametrize(
    ("content", "field"),
    [
        (as_csv([{"query": "q", "answer": "a", "Notes": PROSE}]), "Notes"),
        (json.dumps({"messages": [user("a")], "log": {"x": PROSE + "!"}}), "log.x"),
        (json.dumps({"messages": [{"role": "user", "msg": PROSE}]}), "messages.msg"),
    ],
    ids=["table", "chat", "message"],
)
def test_text_that_was_mostly_left_out_is_reported_with_its_field(tmp_path, content, field):
    assert f"most of it in '{field}'" in report_of(tmp_path, content).warnings[0]


def test_a_model_input_that_holds_no_known_message_is_reported(tmp_path):
    run = {"id": "r", "run_type": "llm", "inputs": {"ask": PROSE, "n": 1}, "outputs": "a"}
    assert "text under 'ask'" in report_of(tmp_path, json.dumps(run)).warnings[0]


def test_spans_without_content_count_as_no_conversation(tmp_path):
    tool = {"gen_ai.operation.name": "execute_tool", "session.id": "s"}
    report = report_of(tmp_path, json.dumps(otlp(span(1, 1, 0, **tool))))
    assert (report.ids, "content capture" in report.warnings[0]) == (set(), True)
