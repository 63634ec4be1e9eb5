import json

import pytest

from agentguard.cli import build
from agentguard.traces import Conversation
from testkit.chats import calls, result, says, texts, user
from testkit.cli import agentguard
from testkit.imports import write_tables


def test_the_commands_tell_of_suffixes(lite, tmp_path):
    write_tables(tmp_path, "2,user,a\n", "2,user,b\n")
    done = agentguard("import", tmp_path, "--store", lite.location, "--json")
    (other,) = json.loads(done.stdout)["suffixed"]
    assert f"got a suffix: 1, such as '{other}'" in done.stderr
    assert agentguard("delete", "2", "--exact", "--store", lite.location).returncode == 0
    done = agentguard("delete", "2", "--store", lite.location)
    assert (done.returncode, other in done.stderr, lite.ids()) == (1, True, [other])


def test_a_bad_option_exports_and_deletes_nothing(lite):
    lite.add([Conversation("1", [user("a")])])
    for command in (["delete", "1", "--keep", "a week"], ["export", "--since", "March 14"]):
        done = agentguard(*command, "--store", lite.location)
        assert (done.returncode, done.stdout, command[-2] in done.stderr) == (1, "", True)
    assert lite.ids() == ["1"]


def test_a_bad_record_is_placed_and_the_good_ones_are_kept(tmp_path):
    good = json.dumps({"messages": [user("hi")]})
    lines = [
        "# broken",
        good,
        "",
        '{"messages": [{"role": "wizard", "content": "x"}]}',
        "[" * 10**5,
        good,
        '{"a": 1}',
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    done = agentguard("import", tmp_path / "in.jsonl", "--store", tmp_path / "s.db", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["conversations"]) == (1, 2)
    assert [fault["line"] for fault in report["faults"]] == [1, 4, 5, 7]
    assert "in.jsonl:4: the role 'wizard'" in done.stderr


def test_export_and_standard_input_lose_nothing(tmp_path):
    picture = {
        "role": "user",
        "content": [{"type": "image_url", "image_url": {"url": "data:,"}}],
        "name": "x",
    }
    messages = [picture, calls("f", a=1) | {"refusal": None}, result("nul \0 and \ud800")]
    record = {"id": "a/b", "messages": messages, "rating": 4, "started": "2026-01-01T00:00:00Z"}
    record |= {"ended": "2026-01-02T00:00:00Z", "agent_version": "v2"}
    assert (
        agentguard("import", "--store", tmp_path / "s.db", input=json.dumps(record)).returncode == 0
    )
    assert json.loads(agentguard("export", "--store", tmp_path / "s.db").stdout) == record
    assert "no store at" in agentguard("export", "--store", tmp_path / "typo.db").stderr


def test_analyze_can_be_told_that_files_share_their_numbers(tmp_path, monkeypatch):
    def analyze_store(store, *_):
        raise SystemExit(list(map(texts, store.conversations())))

    monkeypatch.setattr("agentguard.analysis.pipeline.analyze_store", analyze_store)
    write_tables(tmp_path, "2,user,a\n", "2,bot,b\n")
    with pytest.raises(SystemExit) as stopped:
        build()(["analyze", str(tmp_path), "--shared-ids"], standalone_mode=False)
    assert stopped.value.code == [["a", "b"]]


def test_a_preview_shows_the_format_and_a_conversation_and_stores_nothing(tmp_path):
    chat = json.dumps({"id": "c", "messages": [user("Hi \x1b[2J"), calls("f", n=1)]})
    done = agentguard("import", "--preview", "--store", tmp_path / "s.db", input=chat)
    assert done.stdout.splitlines()[:2] == [
        "format: chats",
        "conversations: 1, messages: 2, bad records: 0",
    ]
    assert '  assistant: f({"n": 1})' in done.stdout
    assert "\x1b" not in done.stdout
    assert list(tmp_path.iterdir()) == []


def test_a_warning_is_printed_and_is_no_failure(tmp_path):
    done = agentguard("import", "--store", tmp_path / "s.db", input=json.dumps([says("Hello")]))
    assert (done.returncode, "warning: the conversation" in done.stderr) == (0, True)
