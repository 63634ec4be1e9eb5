import json

import pytest

from testkit.chats import calls, otlp, outline, result, says, span, texts, user
from testkit.imports import as_csv, as_lines, gist, imported, report_of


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


# One conversation, as each source writes it.
ASK, FOUND, SAY, ARGUMENTS = "Is lamp 4 in stock?", "3 left", "Yes, three.", {"item": 4}
CHAT = [user(ASK), calls("stock", "c1", item=4), result(FOUND), says(SAY)]
CALL = CHAT[1]["tool_calls"][0]
ANTHROPIC = [
    user(ASK),
    says([{"type": "tool_use", "id": "c1", "name": "stock", "input": ARGUMENTS}]),
    user([{"type": "tool_result", "tool_use_id": "c1", "content": FOUND}]),
    says([{"type": "text", "text": SAY}]),
]
RESPONSES = [
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": ASK}]},
    {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "x"},
    {"type": "web_search_call", "id": "w", "status": "completed"},
    {"type": "function_call", "call_id": "c1", **CALL["function"]},
    {"type": "function_call_output", "call_id": "c1", "output": FOUND},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": SAY}]},
]
GEMINI_CALL = {"name": "stock", "args": ARGUMENTS}
GEMINI_RESULT = {"functionResponse": {"name": "stock", "response": FOUND}}
GEMINI = [
    {"role": "user", "parts": [{"text": ASK}]},
    {"role": "model", "parts": [{"functionCall": GEMINI_CALL}]},
    {"role": "user", "parts": [GEMINI_RESULT]},
    {"role": "model", "parts": [{"text": "Counting.", "thought": True}, {"text": SAY}]},
]
VERCEL_CALL = {"toolCallId": "c1", "toolName": "stock", "input": ARGUMENTS}
VERCEL_RESULT = {
    "toolCallId": "c1",
    "toolName": "stock",
    "output": {"type": "text", "value": FOUND},
}
VERCEL = [
    user(ASK),
    says([{"type": "tool-call", **VERCEL_CALL}]),
    {"role": "tool", "content": [{"type": "tool-result", **VERCEL_RESULT}]},
]
UI_TOOL = {"type": "tool-stock", "toolCallId": "c1", "state": "output-available"}
PRINTED = [
    f"role='user' content={ASK!r} name=None metrics=Metrics(timer=<Timer object at 0x1>)",
    f"role='assistant' content=None tool_calls={[CALL]!r}",
    f"role='tool' content={FOUND!r} tool_call_id='c1' tool_calls=None",
]


def at(second):
    return f"2026-05-01T10:00:{second:02}Z"


def observations(*rows):
    keys = ("type", "name", "input", "output", "metadata")
    return [
        {"id": f"o{n}", "traceId": "t", "parentObservationId": "o0" if n else None}
        | {"startTime": at(n), "endTime": at(n if n else 59)}
        | dict(zip(keys, row, strict=False))
        for n, row in enumerate(rows)
    ]


def langfuse(history, first=CHAT[1]):
    return observations(
        ("SPAN", "agent", ASK, SAY),
        ("RETRIEVER", "search", "lamps", "A page about lamps."),
        ("GENERATION", "chat", history[:1], first),
        ("GENERATION", "chat", history, SAY),
    )


def spans(*rows):
    return [
        {"trace_id": "t", "span_id": f"s{n}", "parent_span_id": "s0" if n else None}
        | {
            "name": "look_up",
            "start_time": at(n),
            "end_time": at(n if n else 59),
            "attributes": attributes,
        }
        for n, attributes in enumerate(rows)
    ]


def vercel(operation, **attributes):
    named = {f"ai.{name.replace('_', '.')}": value for name, value in attributes.items()}
    return {"ai.operationId": f"ai.{operation}", **named}


def mlflow(kind, given, answer):
    values = {"spanType": kind, "spanInputs": given, "spanOutputs": answer}
    return {f"mlflow.{name}": json.dumps(value) for name, value in values.items()}


def node(parent, role, content, **more):
    return {"parent": parent, "message": {"author": {"role": role}, "content": content, **more}}


def claude(message, **more):
    return {"type": message["role"], "sessionId": "s", "message": message, **more}


LANGSMITH = [
    {"run_id": f"r{n}", "trace_id": "t", "run_type": "llm", "start_time": at(n), "end_time": at(n)}
    | {"inputs": {"messages": CHAT[:n]}, "outputs": {"choices": [{"message": CHAT[n]}]}}
    | {"custom_metadata": {"thread_id": "s"}}
    for n in (1, 3)
]
MLFLOW = {
    "info": {"trace_metadata": {"mlflow.trace.session": "s"}},
    "data": {
        "spans": spans(
            mlflow("AGENT", {"question": ASK}, SAY),
            mlflow("CHAT_MODEL", {"messages": CHAT[:1]}, CHAT[1]),
            mlflow("TOOL", ARGUMENTS, FOUND),
            mlflow("CHAT_MODEL", {"messages": CHAT[:3]}, CHAT[3]),
        )
    },
}
INSPECT_CALL = {"id": "c1", "function": "stock", "arguments": ARGUMENTS}
INSPECT_FAILURE = result("") | {"error": {"type": "unknown", "message": FOUND}}
DOCUMENTS = {
    "Anthropic": {"messages": ANTHROPIC},
    "a Responses request": {"model": "m", "input": RESPONSES},
    "Responses items": RESPONSES,
    "Gemini contents": {"contents": GEMINI},
    "messages under any key": {"run": {"log": CHAT}},
    "a list under any key": {"count": 1, "results": [{"messages": CHAT}]},
    "keyed by id": {"a7": CHAT},
    "a record encoded twice": [json.dumps({"messages": json.dumps(CHAT)})],
    "a request and its reply": {"request": {"messages": CHAT[:3]}, "response": {"messages": CHAT}},
    "Vercel UI messages": [
        {"id": "a", "role": "user", "parts": [{"type": "text", "text": ASK}]},
        {
            "id": "b",
            "role": "assistant",
            "parts": [
                UI_TOOL | {"input": ARGUMENTS, "output": FOUND},
                {"type": "step-start"},
                {"type": "text", "text": SAY},
            ],
        },
    ],
    "calls without ids": [
        CHAT[0],
        says([{"type": "tool_use", "name": "stock", "input": ARGUMENTS}]),
        {"role": "tool", "content": FOUND},
        says([{"type": "text", "text": {"value": SAY}}]),
    ],
    "a chat and its response": {"messages": CHAT[:3], "response": SAY},
    "pydantic-ai": [
        {"kind": kind, "parts": [{"part_kind": part_kind, **part}]}
        for kind, part_kind, part in [
            ("request", "user-prompt", {"content": ASK}),
            ("response", "tool-call", {"tool_name": "stock", "args": ARGUMENTS}),
            ("request", "tool-return", {"tool_name": "stock", "content": FOUND}),
            ("response", "text", {"content": SAY}),
        ]
    ],
    "ADK session": {"id": "s", "events": [{"author": "a"}, *({"content": c} for c in GEMINI)]},
    "ADK eval set": {
        "eval_cases": [
            {
                "eval_id": "s",
                "conversation": [
                    {
                        "user_content": GEMINI[0],
                        "final_response": GEMINI[3],
                        "intermediate_data": {
                            "tool_uses": [GEMINI_CALL],
                            "tool_responses": [GEMINI_RESULT["functionResponse"]],
                        },
                    }
                ],
            }
        ]
    },
    "Inspect": {
        "eval": {},
        "samples": [
            {
                "id": 1,
                "epoch": 1,
                "messages": [
                    *(CHAT[0], says("") | {"tool_calls": [INSPECT_CALL]}),
                    *(INSPECT_FAILURE, CHAT[3]),
                ],
            }
        ],
    },
    "SWE-agent": {"trajectory": [], "history": [user("An example.") | {"is_demo": True}, *CHAT]},
    "ATIF": {
        "schema_version": "ATIF-v1.2",
        "agent": {},
        "steps": [
            {"source": "user", "message": ASK},
            {
                "source": "agent",
                "message": "",
                "tool_calls": [
                    {"tool_call_id": "c1", "function_name": "stock", "arguments": ARGUMENTS}
                ],
                "observation": {"results": [{"source_call_id": "c1", "content": FOUND}]},
            },
            {"source": "agent", "message": SAY},
        ],
    },
    "Gemini CLI": {
        "sessionId": "s",
        "projectHash": "p",
        "messages": [
            {"type": "info", "content": "Signed in."},
            {"type": "user", "content": ASK},
            {"type": "gemini", "toolCalls": [GEMINI_CALL | {"result": [GEMINI_RESULT]}]},
            {"type": "gemini", "content": SAY},
        ],
    },
    "ChatGPT": {
        "current_node": "e",
        "mapping": {
            "a": node(None, "system", {"parts": [""]}),
            "b": node("a", "user", {"parts": [ASK]}),
            "c": node("b", "assistant", {"text": json.dumps(ARGUMENTS)}, recipient="stock"),
            "d": node("c", "tool", {"text": FOUND}),
            "e": node("d", "assistant", {"parts": [SAY]}),
            "regenerated": node("d", "assistant", {"parts": ["No."]}),
        },
    },
    "Claude Code": [
        {"type": "summary", "summary": "Lamps", "leafUuid": "u"},
        claude(user("A caveat."), isMeta=True),
        claude(ANTHROPIC[0]),
        claude(says([{"type": "thinking", "thinking": "Look it up."}])),
        claude(ANTHROPIC[1]),
        claude(user("A subagent's task."), isSidechain=True),
        {"type": "a-new-kind"},
        *map(claude, ANTHROPIC[2:]),
    ],
    "Codex": [
        {"type": "session_meta", "payload": {"id": "s"}},
        {"type": "event_msg", "payload": {"type": "user_message", "message": ASK}},
        *({"type": "response_item", "payload": item} for item in RESPONSES),
    ],
    "LangSmith's command line": LANGSMITH,
    "Langfuse": langfuse(CHAT[:3]),
    "Langfuse from Agno": langfuse(PRINTED),
    "Langfuse from LangChain JS": langfuse([*CHAT[:2], {"role": "stock", "content": FOUND}]),
    "Langfuse from Koog": langfuse(
        [CHAT[0], {"role": "tool", "content": [CALL]}, {"role": "tool", "content": FOUND}],
        says(json.dumps([CALL])) | {"finish_reason": "tool_calls"},
    ),
    "Langfuse from Vercel": observations(
        ("GENERATION", "shop:ai.generateText", {"prompt": ASK}, SAY),
        ("GENERATION", "shop:ai.generateText.doGenerate", VERCEL[:1], [VERCEL_CALL]),
        ("TOOL", "stock", ARGUMENTS, FOUND),
        ("GENERATION", "shop:ai.generateText.doGenerate", VERCEL, SAY),
    ),
    "Vercel spans": spans(
        vercel("streamText", prompt=json.dumps({"prompt": ASK}), response_text=SAY),
        vercel(
            "streamText.doStream",
            prompt_messages=json.dumps(VERCEL[:1]),
            response_toolCalls=json.dumps([VERCEL_CALL]),
        ),
        vercel("toolCall", toolCall_name="stock", toolCall_id="c1", toolCall_result=f'"{FOUND}"'),
        vercel("streamText.doStream", prompt_messages=json.dumps(VERCEL), response_text=SAY),
    ),
    "a call in both an agent's span and its tool's": spans(
        {"openinference.span.kind": "AGENT", "input.value": ASK}
        | {"output.value": json.dumps([CHAT[1], CHAT[3]])},
        {"openinference.span.kind": "TOOL", "tool.name": "stock", "output.value": FOUND}
        | {"input.value": json.dumps(ARGUMENTS)},
    ),
    "MLflow": MLFLOW,
    "steps of any platform": [
        {"span_id": "a", "root_span_id": "a", "span_parents": None, "input": ASK, "output": SAY},
        {"span_id": "b", "root_span_id": "a", "span_parents": ["a"], "input": "x", "output": "y"},
        {"span_id": "c", "root_span_id": "a", "span_parents": ["a"], "input": CHAT[:3]}
        | {"output": CHAT[3]},
    ],
}
TABLES = {
    "Langfuse": as_csv(langfuse(CHAT[:3])),
    "Langfuse, encoded twice": as_csv(langfuse(CHAT[:3]), lambda v: json.dumps(json.dumps(v))),
    "Langfuse, with its header respelled": as_csv(
        [{key.upper(): value for key, value in row.items()} for row in langfuse(CHAT[:3])]
    ),
    "LangSmith": as_csv(LANGSMITH),
    "MLflow": as_csv([{"trace_id": "t", "trace": MLFLOW, "request": ASK, "response": SAY}]),
    "a history and its reply": as_csv([{"input": CHAT[:3], "output": SAY}]),
    "a history with no reply": as_csv([{"input": CHAT, "output": ""}]),
    "a history that grows": as_csv([{"input": CHAT[:n], "output": CHAT[n]} for n in (1, 3)]),
    "a chat in any column": as_csv([{"Ticket": "7", "Chat Log": CHAT}]),
    "a chat as Python prints it": as_csv([{"conversation": CHAT}], repr),
    "a chat as numpy prints it": as_csv(
        [{"messages": CHAT}], lambda chat: "[" + "\n ".join(map(repr, chat)) + "]"
    ),
    "a chat in the text column": as_csv([{"id": "7", "role": "user", "messages": CHAT}]),
    "a row for each message": as_csv([{"session": "s"} | message for message in CHAT]),
}
LINES = {
    "a line for each message": as_lines({"conversation_id": "s"} | message for message in CHAT),
    "the lines of one chat": as_lines(CHAT),
}
FILES = {name: json.dumps(document, indent=1) for name, document in DOCUMENTS.items()}
FILES |= {f"{name}, as CSV": table for name, table in TABLES.items()} | LINES


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_conversation(tmp_path, name):
    found, faults = imported(tmp_path, FILES[name])
    assert ([gist(conversation.messages) for conversation in found], faults) == ([gist(CHAT)], [])


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_read_rightly_gets_no_warning(tmp_path, name):
    assert report_of(tmp_path, FILES[name]).warnings == []


@pytest.mark.parametrize(
    "name", ["LangSmith's command line", "MLflow", "Claude Code", "Codex", "Gemini CLI"]
)
def test_a_conversation_takes_its_sessions_id(tmp_path, name):
    assert report_of(tmp_path, FILES[name]).ids == {"s"}


def test_what_a_coding_agent_says_in_the_users_name_is_not_the_users(tmp_path):
    context = user([{"type": "input_text", "text": "<environment_context>sh"}])
    lines = [{"type": "response_item", "payload": message} for message in (context, user(ASK))]
    (found,), _ = imported(tmp_path, as_lines(lines))
    assert outline(found.messages) == "s u"


def test_a_log_that_has_grown_adds_only_its_new_lines(lite, tmp_path):
    lines = [claude(message, timestamp=at(1)) for message in ANTHROPIC]
    for count in (2, 4):
        (tmp_path / "log.jsonl").write_text(as_lines(lines[:count]))
        lite.import_files(tmp_path / "log.jsonl")
    assert gist(lite.get("s").messages) == gist(CHAT)
