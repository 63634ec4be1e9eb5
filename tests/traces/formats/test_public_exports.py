import gzip
import json

import pytest

from testkit.chats import outline
from testkit.imports import imported

# For each file: its conversations, their messages, and the outline of the longest.
PINNED = {
    "lingua__tool_followup": (1, 3, "u a[get_weather] t"),
    "lingua__tool_response": (1, 1, "a[get_weather]"),
    "assistant-dialog": (73, 197, None),
    "kitaru": (10, 84, None),
    "langfuse__claude": (1, 5, "u a[mcp__weather__get_weather][mcp__weather__get_weather] t t a"),
    "langfuse__langgraph": (1, 5, "u u a[Web-Search] t a"),
    "langfuse__openai": (1, 4, "u a[get_weather] t a"),
    "langsmith-sdk__langsmith_js": (1, 2, "u a"),
    "langsmith-sdk__langsmith_py": (1, 2, "u a"),
    "skills": (1, 8, "s u a[get_database_schema][execute_sql_query] t t a[execute_sql_query] t a"),
    "fine-tuning": (10, 30, None),
    "ASSERT": (1, 18, None),
    "agent-prism": (1, 2, "u a"),
    "evals__openai_agents_openinference": (1, 5, "s u a[ask_math_specialist] t a"),
    "Agent-EvalKit": (1, 12, " ".join(["u a[web_search] t a[web_search] t a"] * 2)),
    "evals__openai_agents_genai": (
        1,
        7,
        "s u a[ask_research_specialist] t a[ask_math_specialist] t a",
    ),
    "evals__pydantic": (1, 5, "s u a[get_weather] t a"),
    "jaeger": (1, 9, "s u a a[list_dashboards] t a[search_traces] t a[summarize_findings] t"),
    "agentevals__helm": (1, 3, "s u a"),
    "agentevals__tempo": (1, 5, "s u a[helm_list_releases] t a"),
    "LLaMA": (300, 1914, None),
}


@pytest.mark.parametrize("name", PINNED)
def test_each_public_export_yields_what_it_holds(shared_data, tmp_path, name):
    (path,) = shared_data.glob(f"exports/*/{name}*")
    found, faults = imported(tmp_path, path.read_bytes())
    count, size, shape = PINNED[name]
    assert (len(found), sum(len(c.messages) for c in found), faults) == (count, size, [])
    assert shape in (None, outline(found[0].messages))
    for conversation in found:
        ids = [c["id"] for m in conversation.messages for c in m.get("tool_calls") or ()]
        answered = [m["tool_call_id"] for m in conversation.messages if m["role"] == "tool"]
        assert set(answered) <= set(ids)
        assert len(set(answered)) == len(answered)


@pytest.mark.parametrize(
    "name", ["banking77", "intercode_sql_bash", "star", "tau_bench", "webshop_react"]
)
def test_public_conversations_come_back_as_they_went_in(shared_data, lite, name):
    path = shared_data / "conversations" / f"{name}.jsonl.gz"
    assert lite.import_files(path, redact="none").faults == []
    records = list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines()))
    assert [conversation.to_json() for conversation in lite.conversations()] == records
