"""A name that is misspelt in the settings does not leave its tool unguarded."""

import pytest

from agentguard import Guard, ScriptedModel
from testkit.shop import ASK, call, tool


def decide(offered, *others, **settings):
    settings = {"per_tool": {"delete_account": "always"}} | settings
    return Guard(ScriptedModel(call(offered)), **settings).decide(
        ASK, map(tool, [offered, *others])
    )


@pytest.mark.parametrize(
    "offered",
    [
        "crm_delete_account",
        "mcp__crm__delete_account",
        "crm.deleteAccount",
        "DELETE-ACCOUNT",
        "delete_account_v2",
        "delete_acount",
        "crm_delete_acount",
        "account_delete",
    ],
)
def test_a_near_miss_is_held_and_both_names_are_given(offered):
    decision = decide(offered)
    assert decision.escalate
    assert all(repr(name) in decision.reason for name in ("delete_account", offered))


def test_an_unrelated_tool_is_not_held():
    assert not decide("send_email").escalate


def test_a_like_name_is_not_held_if_the_setting_names_a_real_tool():
    assert not decide("delete_account_note", "delete_account").escalate


def test_a_rules_tool_counts_too():
    rule = {"name": "never", "tools": "delete_account", "require": "false", "message": "No."}
    assert decide("crm_delete_account", per_tool={}, rules=[rule]).escalate
