"""Particulars of the Responses format."""

import pytest

from agentguard import InputError
from agentguard.wire import responses

CALL = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "refund", "arguments": "{}"}
CUSTOM = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "c", "name": "sql", "input": "a"}


def edited(item, tools=(), **changes):
    reply = {"output": [item], "tools": tools}
    action = responses.read_reply(reply)[0].action
    action.tool_calls = [action.tool_calls[0].model_copy(update=changes)]
    return responses.with_action(reply, action)["output"][0]


def test_an_edited_call_keeps_its_id_and_namespace():
    call = CALL | {"namespace": "billing"}
    assert edited(call, arguments={"amount": 1}) == call | {"arguments": '{"amount": 1}'}


def test_a_call_edited_to_another_tool_gets_that_tools_namespace():
    tools = [{"type": "namespace", "name": "orders", "tools": [{"name": "cancel"}]}]
    assert edited(CALL | {"namespace": "billing"}, tools, name="cancel")["namespace"] == "orders"


def test_a_custom_call_can_be_edited():
    assert edited(CUSTOM, arguments={"input": "b"}) == CUSTOM | {"input": "b"}


def test_an_edit_cannot_overwrite_an_items_bookkeeping():
    with pytest.raises(InputError, match="no argument 'name'"):
        edited(CUSTOM, arguments={"name": "shell"})


def test_a_call_that_the_provider_ran_is_not_the_agents():
    output = [{"type": kind, "call_id": "c"} for kind in ("shell_call", "shell_call_output")]
    assert responses.read_reply({"output": output})[0].action.tool_calls == []


def test_tools_that_a_search_loaded_are_known():
    found = {"type": "tool_search_output", "tools": [{"type": "function", "name": "refund"}]}
    assert [tool["name"] for tool in responses.read_request({"input": [found]}).tools] == ["refund"]
