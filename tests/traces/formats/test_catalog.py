import json

import pytest

from testkit.chats import otlp, result, says, span, texts, user
from testkit.imports import imported


def generation(given, answer):
    return {"id": "o", "traceId": "t", "type": "GENERATION", "input": given, "output": answer}


def phoenix(**fields):
    return {
        "context": {"trace_id": "t", "span_id": "s"},
        "parent_id": "p",
        "span_kind": "LLM",
    } | fields


LISTED = '[{"text": "Paris", "label": "place"}]'


ASKED = {"message.role": "user", "message.content": LISTED}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            generation({"args": ["q"], "kwargs": {}}, {"result": "ok", "n": 5}),
            ["q", '{"result": "ok", "n": 5}'],
        ),
        (generation({"user_input": "q"}, 42), ["q", "42"]),
        (generation({"prompts": ["q"]}, {"output": "a"}), ["q", "a"]),
        (phoenix(attributes={"llm": {"input_messages": [{"message": user("q")}]}}), ["q"]),
        (phoenix(**{"attributes.llm.input_messages": [ASKED]}), [LISTED]),
        ({"messages": [user("q")], "response": {"choices": [{"message": says("a")}]}}, ["q", "a"]),
        ({"messages": [user("q")], "created_at": "0001-01-01T00:00:00Z"}, ["q"]),
        (
            otlp(
                span(1, 1, 0, [user("q")], says("a")),
                span(1, 2, 1, [{"role": "system", "content": "Title it."}, user("q")], says("T")),
            ),
            ["Title it.", "q", "a", "T"],
        ),
        ('[Export] chats\nid,role,text\n1,user,"a\n{""b"": 1}"\n', ['a\n{"b": 1}']),
        ("id,role,text,time\n1,user,a,2026-01-01\n1,bot,b,NaT\n1,user,c,2026-01-02\n", list("abc")),
        (
            "id,role,text,time\n1,user,c,2026-01-02\n1,bot,b,2026-01-01\n1,user,a,2026-01-01\n",
            list("abc"),
        ),
        (json.dumps([user("q"), says("a")], indent=1), ["q", "a"]),
        (json.dumps([[user("q"), says("a")]]), ["q", "a"]),
        ('"Chats" of March\nid,role,text\n1,user,q\n', ["q"]),
        ({"messages": [user("q"), result("[" * 5000)]}, ["q", "[" * 5000]),
        ('session,user,message,response\n1,someone,q,"{""result"": 1}"\n', ["q", '{"result": 1}']),
    ],
    ids=range(16),
)
def test_less_usual_shapes_lose_nothing(tmp_path, content, expected):
    found, faults = imported(tmp_path, content if isinstance(content, str) else json.dumps(content))
    assert (list(map(texts, found)), faults) == ([expected], [])
