"""`agentguard init`, and the file that it writes."""

import json
import re
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard import Config, Guard, InputError, ScriptedModel
from agentguard.cli.init import init
from agentguard.starter import sort_tools, starter_file
from testkit.shop import ASK, TOOLS, refund

FILE = Path("agentguard.toml")
MCP = [
    {"name": "balance", "inputSchema": {}, "annotations": {"readOnlyHint": True}},
    {"name": "get_rid_of", "inputSchema": {}, "annotations": {"destructiveHint": True}},
    {"name": "find_and_book", "inputSchema": {}},
    {"name": "getOrder", "inputSchema": {}},
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mcp.json").write_text(json.dumps({"tools": MCP}))


def guesses():
    return re.findall(r'^    # "(\w+)",', FILE.read_text(), re.M)


def test_the_file_observes_with_audits_and_live_settings():
    init(tools=["mcp.json"], agent="shop")
    config = Guard(config=FILE).config
    assert (config.gate.mode, config.reviews.audit_rate) == ("observe", 0.1)
    assert (config.recording.agent, config.recording.live_settings) == ("shop", True)


def test_a_guess_is_offered_and_stays_guarded():
    init(tools=["mcp.json"])
    assert (guesses(), Config.load(FILE).gate.read_only) == (["balance", "getOrder"], set())


def test_removing_the_comment_marks_confirms_the_suggestions():
    init(tools=["mcp.json"])
    FILE.write_text(re.sub(r'(?m)^( *)# "', r'\1"', FILE.read_text()))
    gate = Config.load(FILE).gate
    assert gate.read_only == {"balance", "getOrder"}
    assert gate.per_tool == {"get_rid_of": "always", "find_and_book": "always"}


def test_only_the_hint_of_a_trusted_server_needs_no_confirming():
    init(trusted_tools=["mcp.json"])
    assert (guesses(), Config.load(FILE).gate.read_only) == (["getOrder"], {"balance"})


def test_a_terminal_is_asked_about_each_guess(monkeypatch):
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda question: question.startswith("getOrder"))
    init(tools=["mcp.json"])
    assert Config.load(FILE).gate.read_only == {"getOrder"}


def test_tools_are_found_in_a_store(lite):
    guard = Guard(ScriptedModel(refund(5)), store=lite)
    guard.decide(ASK, TOOLS)
    guard.flush()
    init(store=lite.location)
    assert (guesses(), Config.load(FILE).resources.store) == (["lookup"], "lite.db")


def test_a_password_stays_out_of_the_file():
    init(tools=["mcp.json"], store="postgresql://user:hunter2@localhost/db")
    assert "hunter2" not in FILE.read_text()


def test_an_existing_file_is_kept():
    FILE.write_text("k = 3")
    with pytest.raises(InputError, match="new file"):
        init(tools=["mcp.json"])


@given(st.text(min_size=1).filter(str.isprintable), st.text())
def test_no_name_or_description_can_change_a_setting(name, description):
    tools = [{"name": f"get_{name}", "description": f'{description}\n"refund",'}]
    settings = tomllib.loads(starter_file(sort_tools(tools), None, None))
    assert (settings["read_only"], settings["per_tool"], len(settings)) == ([], {}, 5)
