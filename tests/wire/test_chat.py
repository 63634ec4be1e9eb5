"""Particulars of the Chat Completions format."""

from agentguard import Action
from agentguard.wire import ChatRequest, chat


def stream(*choices):
    return chat.assemble([{"choices": [choice]} for choice in choices])[0]


def test_parallel_calls_that_share_a_stream_index_stay_apart():
    parts = [{"index": 0, "id": id, "function": {"name": "f", "arguments": "{}"}} for id in "ab"]
    reply = stream(*({"delta": {"tool_calls": [part]}} for part in parts))
    assert [call.id for call in chat.read_reply(reply)[0].action.tool_calls] == ["a", "b"]


def test_a_content_filters_ending_is_passed_on():
    safe, stopped = ({"content_filter_results": {"severity": level}} for level in ("safe", "high"))
    reply = stream(
        {"delta": {"content": "Hi"}, **safe}, {"finish_reason": "content_filter", **stopped}
    )
    *_, last = chat.rest_of_stream(chat.with_action(reply, Action(text="Hi"), False), [], {})
    assert last["choices"] == [
        {"index": 0, "delta": {}, "finish_reason": "content_filter", **stopped}
    ]


def test_a_refusal_is_marked_and_keeps_its_words():
    (choice,) = chat.read_reply({"choices": [{"message": {"refusal": "No."}}]})
    assert (choice.refused, choice.action.text) == (True, "No.")


def test_an_edited_custom_call_stays_one():
    call = {"id": "a", "type": "custom", "custom": {"name": "sql", "input": "DROP t"}}
    reply = {"choices": [{"message": {"tool_calls": [call]}}]}
    action = chat.read_reply(reply)[0].action.without_provider_fields()
    action.tool_calls[0].arguments["input"] = "SELECT 1"
    (written,) = chat.with_action(reply, action)["choices"][0]["message"]["tool_calls"]
    assert written == {**call, "custom": {"name": "sql", "input": "SELECT 1"}}


def test_another_formats_reasoning_is_not_sent():
    message = {"role": "assistant", "content": "Hi."}
    request = ChatRequest([message | {"anthropic_content": [{"type": "thinking"}]}])
    assert chat.write_request(request)["messages"] == [message]


def test_provider_fields_survive_json_but_are_no_part_of_an_actions_meaning():
    action = Action.from_message({"content": "Hi.", "reasoning_content": "Hm."})
    assert Action.model_validate_json(action.model_dump_json()).to_message()["reasoning_content"]
    assert action == Action(text="Hi.")
