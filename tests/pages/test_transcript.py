import json

from agentguard.pages.transcript import turns_of
from testkit.chats import user


def call(id, name):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}}


def answer(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


CALLS = {"role": "assistant", "content": None, "tool_calls": [call("1", "a"), call("2", "b")]}


def test_results_that_arrive_in_reverse_order_go_under_their_calls():
    (turn,) = turns_of([CALLS, answer("2", "of b"), answer("1", "of a")])
    assert [(call.name, call.result) for call in turn.calls] == [("a", "of a"), ("b", "of b")]


def test_a_result_with_no_call_keeps_a_turn_of_its_own():
    turns = turns_of([user("Hi"), answer("9", "lost")])
    assert [(turn.role, turn.text) for turn in turns] == [("user", "Hi"), ("tool", "lost")]


def test_long_json_is_indented_and_unescaped():
    value = {"city": "Zürich", "note": "x" * 80}
    (turn,) = turns_of([CALLS, answer("1", json.dumps(json.dumps(value)))])
    assert turn.calls[0].result.startswith('{\n  "city": "Zürich",\n')


def test_an_image_is_marked():
    parts = [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": "x"}}]
    assert turns_of([{"role": "user", "content": parts}])[0].text == "See\n[image]"
