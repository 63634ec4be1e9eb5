"""Particulars of Anthropic's Messages format."""

import pytest

from agentguard import ModelError
from agentguard.messages import past_calls
from agentguard.wire import anthropic

USE = {"type": "tool_use", "id": "t", "name": "refund", "input": {}}


def test_a_failed_result_reads_as_a_failure():
    result = {
        "type": "tool_result",
        "tool_use_id": "t",
        "content": "Card declined",
        "is_error": True,
    }
    turns = [{"role": "assistant", "content": [USE]}, {"role": "user", "content": [result]}]
    assert not past_calls(anthropic.read_messages(turns))[0].succeeded


def test_input_that_was_cut_short_is_a_broken_call():
    delta = {"type": "input_json_delta", "partial_json": '{"amount": 10'}
    events = [
        {"type": "content_block_start", "index": 0, "content_block": USE},
        {"type": "content_block_delta", "index": 0, "delta": delta},
    ]
    reply, is_whole = anthropic.assemble(events)
    (call,) = anthropic.read_reply(reply)[0].action.tool_calls
    assert (call.unparsed, is_whole) == ('{"amount": 10', False)


def test_the_guards_limit_leaves_room_for_thinking():
    body = {"max_tokens": 9000, "thinking": {"type": "enabled", "budget_tokens": 2000}}
    assert anthropic.optional_params(body, logprobs=True, stream=False, limit=50) == {
        "max_tokens": 2050
    }


def test_another_format_gets_a_clear_error():
    with pytest.raises(ModelError, match="not in Anthropic's format"):
        anthropic.read_reply({"choices": []})
