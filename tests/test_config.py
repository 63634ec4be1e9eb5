"""Settings, from keywords and from agentguard.toml."""

import json

import pytest

from agentguard import Action, Config, Guard, InputError, ScriptedModel, ToolCall
from agentguard.cli import build
from agentguard.config import SettingsWithModel
from testkit.cli import agentguard
from testkit.provider import refunds
from testkit.shop import ASK, TOOLS, refund

FILE = """
k = 4
store = "traces.db"
read_only = ["lookup"]
budget = { seconds = 20 }

[per_tool]
refund = "always"
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "agentguard.toml").write_text(FILE)
    return tmp_path / "agentguard.toml"


def test_editors_are_told_of_every_setting():
    fields = {name for group in Config().groups.values() for name in type(group).model_fields}
    assert fields | {"config"} == SettingsWithModel.__annotations__.keys()


def test_a_file_gives_the_same_settings_as_keywords(file):
    settings = {"k": 4, "read_only": ["lookup"], "per_tool": {"refund": "always"}}
    settings |= {"store": str(file.parent / "traces.db"), "budget": {"seconds": 20}}
    assert Config.load(file) == Config().updated(**settings)


def test_a_keyword_outranks_the_file(file):
    assert Guard(ScriptedModel(refund(5)), config=file, k=2).decide(ASK, TOOLS).usage.samples == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("escalate_bellow = 0.9", "did you mean escalate_below"),
        ("[per_tool]\nrefund = false", "per_tool is"),
        ("k = ", "cannot be read"),
        ("budget = { second = 2 }", "budget is"),
        ('[[rules]]\nname = "cap"', "rules.0"),
    ],
)
def test_a_mistake_in_the_file_is_named(file, text, words):
    file.write_text(text)
    with pytest.raises(InputError, match=rf"agentguard\.toml: .*{words}"):
        Guard(config=file)


def test_a_missing_file_is_an_error(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        Guard(config=tmp_path / "agentguard.toml")


def test_the_text_false_does_not_turn_exporting_on():
    assert Guard(export_content="false").config.recording.export_content is False


def test_an_error_does_not_quote_a_webhooks_address():
    with pytest.raises(InputError) as raised:
        Guard(webhook="https://hooks.example/secret")
    assert "secret" not in str(raised.value)


def test_a_replaced_guard_shares_what_it_has_loaded():
    guard = Guard("openai:m", base_url="http://127.0.0.1:9/v1")
    assert guard.replace(k=2).backend is guard.backend
    assert guard.replace(model="openai:other").backend.name == "other"


def test_every_command_takes_the_file():
    from typer.main import get_command

    def leaves(command):
        inner = getattr(command, "commands", None)
        return [leaf for sub in inner.values() for leaf in leaves(sub)] if inner else [command]

    lacking = [
        c.name for c in leaves(get_command(build())) if "config" not in [p.name for p in c.params]
    ]
    assert lacking == []


def test_a_command_takes_its_model_and_settings_from_the_file(file, provider):
    provider.says = refunds(5)
    file.write_text(f'model = "openai:m"\nbase_url = "{provider.url}"\n{FILE}')
    (tools := file.parent / "tools.json").write_text(json.dumps(TOOLS))
    asked = agentguard("ask", "Refund it.", "--tools", tools, "--config", file)
    assert "Calls to refund always need approval." in asked.stdout
    assert len(agentguard("export", "--config", file).stdout.splitlines()) == 1


def test_a_misspelt_key_of_a_rule_is_named():
    with pytest.raises(InputError, match=r"no setting rules\.0\.requires"):
        Guard(rules=[{"name": "r", "tools": "t", "requires": "true", "message": "No."}])


def test_a_misspelt_look_up_is_warned_of(caplog):
    call = Action(tool_calls=[ToolCall(name="get_parcel")])
    Guard(read_only=["get_parcl"]).check("Where is it?", call, [{"name": "get_parcel"}])
    assert "read_only names 'get_parcl', which is not a tool" in caplog.text
