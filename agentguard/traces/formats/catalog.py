"""Every format that `agentguard import` reads. To support a new one, add it to FORMATS.

A format names the keys that its records have, and says how to read one record. Most formats need
no code, only a layout that says where a record keeps its parts:

- `ChatLayout`, if a record is a whole conversation.
- `RunLayout`, if a record is one step of a trace, with an input and an output.
- `LogLayout`, if a record is one line of a session's log.
- `ListsAt`, if a record only wraps other records.

Three kinds of change go elsewhere. A new spelling of a role or a message goes in
`dialects/spellings.py`, a new span attribute in `conventions.py`, and a new kind of file, such as
Parquet, in `files/sources.py`.
"""

from __future__ import annotations

from agentguard.traces.formats import chatgpt, chats, logs, otel, rows, runs, spans, wrappers
from agentguard.traces.formats.chats import ChatLayout
from agentguard.traces.formats.logs import LogLayout
from agentguard.traces.formats.records import CHAT_KEYS, Format
from agentguard.traces.formats.runs import RunLayout
from agentguard.traces.formats.wrappers import ListsAt

_ADK_SESSION = ChatLayout(
    "events",
    started="events.0.timestamp",
    ended="events.-1.timestamp",
    parts={"content": "user"},
    skips=lambda event: event.get("partial"),
    needs="events.author events.content",
)
_RASA = ChatLayout(
    "events",
    id="sender_id",
    started="events.0.timestamp",
    ended="events.-1.timestamp",
    skips=lambda event: event.get("event") not in ("user", "bot"),
)
_ADK_CASE = ChatLayout(
    "conversation",
    id="eval_id evalId",
    parts={
        "user_content": "user",
        "userContent": "user",
        "intermediate_data.tool_uses": "call",
        "intermediateData.toolUses": "call",
        "intermediate_data.tool_responses": "tool",
        "intermediateData.toolResponses": "tool",
        "intermediate_data.invocation_events.content": "assistant",
        "intermediateData.invocationEvents.content": "assistant",
        "final_response": "assistant",
        "finalResponse": "assistant",
    },
)
_INSPECT_SAMPLE = ChatLayout(
    "messages",
    started="started_at events.0.timestamp",
    ended="completed_at",
    unused="input output events events_data timelines attachments store transcript",
)
_SWE_AGENT = ChatLayout(
    "history",
    id="instance_id id",
    skips=lambda message: message.get("is_demo"),
    unused="trajectory replay_config",
)
_ATIF = ChatLayout(
    "steps",
    started="steps.0.timestamp",
    ended="steps.-1.timestamp",
    parts={"": "user", "observation.results": "tool"},
)
_GEMINI_CLI = ChatLayout(
    "messages",
    started="startTime",
    ended="lastUpdated",
    parts={"": "user", "toolCalls.result": "user"},
    skips=lambda message: message.get("type") not in ("user", "gemini"),
)
_CLAUDE_CODE = LogLayout(
    said="user assistant",
    others="summary system file-history-snapshot queue-operation",
    message="message",
    session="sessionId session_id",
    version="version",
    aside="isSidechain isMeta isCompactSummary parent_tool_use_id",
    injected=("<local-command-", "<system-reminder>"),
)
_CODEX = LogLayout(
    said="response_item",
    others="session_meta turn_context event_msg",
    message="payload",
    session="payload.id",
    opening="session_meta",
    version="payload.cli_version",
    injected=("<environment_context>", "<user_instructions>", "# AGENTS.md instructions"),
)
_OTHER_RUNS = RunLayout(
    id="span_id spanId id",
    trace="root_span_id trace_id traceId",
    parent="span_parents.0 parent_span_id parentSpanId parent_id parentId",
    kind="span_attributes.type type span_type kind",
    start="metrics.start start_time startTime started_at created",
    end="metrics.end end_time endTime ended_at",
)
_CLAUDE_KEYS = "sessionId|session_id|leafUuid|snapshot"
_LANGFUSE_KEYS = "projectId|project_id|bookmarked|htmlPath|release"

FORMATS = [
    Format("chats", lambda _, reader: "messages" in reader.fields.paths, chats.read_named_chat),
    Format("Inspect samples", "epoch messages", _INSPECT_SAMPLE),
    Format("Google ADK eval cases", "eval_id|evalId conversation", _ADK_CASE),
    Format("Gemini CLI sessions", "projectHash messages", _GEMINI_CLI),
    Format("chats", "|".join(CHAT_KEYS), chats.read_chat),
    Format("SWE-agent trajectories", "trajectory history", _SWE_AGENT),
    Format("ATIF trajectories", "schema_version agent steps", _ATIF),
    Format("ChatGPT export", "mapping", chatgpt.read_conversation),
    Format("OpenAI batch requests", "body", chats.read_batch_request),
    Format("model responses", "choices|type|object", chats.read_response),
    Format("OTLP", "|".join(spans.RESOURCES), otel.read_otlp),
    Format("Jaeger traces", "traceID spans", otel.read_jaeger),
    Format("MLflow traces", "info|trace data|trace", otel.read_mlflow),
    Format("LangSmith runs", "run_type|dotted_order", runs.read_langsmith_run),
    Format("Langfuse traces", "trace", runs.read_langfuse_download),
    Format("Langfuse traces", "id observations", runs.read_langfuse_trace),
    Format(
        "Langfuse observations",
        "id type traceId|trace_id input|output|startTime|start_time",
        runs.OBSERVATION,
    ),
    Format("Langfuse traces", f"id timestamp input {_LANGFUSE_KEYS}", runs.read_langfuse_trace),
    Format(
        "trace steps",
        "id|span_id|spanId root_span_id|trace_id|traceId input|inputs "
        "span_parents|parent_span_id|parentSpanId|parent_id|parentId",
        _OTHER_RUNS,
    ),
    Format("", runs.is_respelled, runs.read_respelled),
    Format("Claude Code sessions", f"type {_CLAUDE_KEYS}", _CLAUDE_CODE),
    Format("Codex sessions", "type payload", _CODEX),
    Format("messages of one chat", logs.may_be_message, logs.read_loose_message),
    Format("table rows", "", rows.read_row),
    Format("spans", "spanId|span_id|context.span_id|context", otel.read_span),
    Format("Langfuse traces", "id timestamp sessionId|projectId", runs.read_langfuse_trace),
    Format("Rasa trackers", "sender_id events", _RASA),
    Format("Google ADK sessions", "events", _ADK_SESSION),
    # Add new formats above this line. The rest unwrap lists, or take almost any record.
    Format("", "eval samples", ListsAt("samples")),
    Format("", "", ListsAt("data runs traces spans observations post patch")),
    Format("", "", wrappers.read_keyed),
    Format("chats", "", chats.read_any_chat),
    Format("", "", wrappers.read_any_list),
    Format("", "type", logs.read_other_line),
]
"""The first format that takes a record reads it, so the more specific formats come first."""
