"""Reading a span's attributes, by the GenAI conventions of any age or by a framework's own."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, Literal

from agentguard.messages import Json
from agentguard.traces.conversation import MAX_ID_LENGTH, Step, stated_id
from agentguard.traces.dialects import (
    as_text,
    call_of,
    decoded,
    first,
    from_json_text,
    mapping,
    result_of,
)
from agentguard.traces.dialects.values import check_depth
from agentguard.traces.formats.advice import prose_in
from agentguard.traces.formats.records import RecordReader
from agentguard.traces.formats.spans import Span

Kind = Literal["model", "tool", "turn", "mark"]

SESSIONS = (
    "gen_ai.conversation.id session.id langfuse.session.id langsmith.metadata.thread_id "
    "traceloop.association.properties.thread_id traceloop.association.properties.session_id "
    "mlflow.trace.session gcp.vertex.agent.session_id ai.telemetry.metadata.sessionId "
    "ai.telemetry.metadata.threadId ai.telemetry.metadata.conversationId"
)
_SESSION_KEYS = SESSIONS.split()
TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
CALL_IDS = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
_SPAN_TYPES = (
    *("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind"),
    *("mlflow.spanType", "langfuse.observation.type"),
)
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "llm", "generation"), "model"),
    "chat_model": "model",
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "agent", "workflow"), "turn"),
}
_VERCEL = re.compile(r"(?:^|:)ai\.(?:(?:generate|stream)(?:Text|Object)(\.do\w+)?|(toolCall))\b")
_INPUTS = (
    "input.value traceloop.entity.input mlflow.spanInputs langfuse.observation.input "
    "gen_ai.prompt gcp.vertex.agent.llm_request ai.prompt.messages ai.prompt"
)
_OUTPUTS = (
    "output.value traceloop.entity.output mlflow.spanOutputs langfuse.observation.output "
    "gen_ai.completion gcp.vertex.agent.llm_response"
)
_ARGUMENTS = (
    "gen_ai.tool.call.arguments gcp.vertex.agent.tool_call_args ai.toolCall.args ai.toolCall.input "
    f"tool_arguments {' '.join(_INPUTS.split()[:4])}"
)
_RESULTS = (
    "gen_ai.tool.call.result gcp.vertex.agent.tool_response ai.toolCall.result ai.toolCall.output "
    f"tool_response {' '.join(_OUTPUTS.split()[:4])}"
)
_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_WRAPPERS = re.compile(r"\b(?:message|tool_call|message_content|tool)\.")


def kind_of(stated: object, name: str, attributes: Json, is_root: bool) -> Kind:
    """Return the kind of step for a span's stated type. An unknown type at the root is a run."""
    # The Vercel AI SDK wraps its model calls in a span that platforms take for a model call too.
    if vercel := _VERCEL.search(str(attributes.get("ai.operationId") or name)):
        return "model" if vercel[1] else "tool" if vercel[2] else "turn"
    if attributes.get("gen_ai.tool.name") == "(merged tools)":  # ADK's summary of parallel calls.
        return "mark"
    if kind := _KINDS.get(str(stated).lower()):
        return kind
    return "tool" if "gen_ai.tool.call.id" in attributes else "turn" if is_root else "mark"


def step_of(span: Span, reader: RecordReader) -> Step:
    """Convert a span to a step."""
    attributes = span.attributes
    stated = first(attributes, *_SPAN_TYPES)
    has_messages = "gen_ai.prompt.0.role" in attributes or "gen_ai.input.messages" in attributes
    if has_messages or (span.events and not span.name) or "gen_ai.system" in attributes:
        stated = stated or "llm"
    kind = kind_of(stated, span.name, attributes, span.is_root)
    version = reader.fields.get(attributes, "version") or attributes.get("gen_ai.agent.version")
    version = version or span.resource.get("service.version")
    session = reader.fields.get(attributes, "id") or first(attributes, *_SESSION_KEYS)
    step = Step(
        # A decision that also reaches the store directly is then one step, not two.
        str(attributes.get("agentguard.decision.id") or f"{span.trace}/{span.id}"),
        kind,
        span.trace,
        span.start,
        span.end,
        session=stated_id(session or mapping(attributes.get("metadata")).get("thread_id") or None),
        version=str(version)[:MAX_ID_LENGTH] if isinstance(version, str | int | float) else None,
        nested=not span.is_root,
    )
    if kind == "tool":
        return _with_tool(step, span)
    if kind == "mark":
        return step
    if instructions := decoded(attributes.get("gen_ai.system_instructions")):
        step.system = [{"role": "system", "content": as_text(instructions)}]
    step.tools = _tools(attributes)
    given, answer = _messages(span, kind)
    given = decoded(reader.fields.get(attributes, "request")) or given
    answer = decoded(reader.fields.get(attributes, "reply")) or answer
    return with_exchange(step, given, answer, reader)


def with_exchange(step: Step, given: Any, answer: Any, reader: RecordReader) -> Step:
    """Fill a model step or a run with the messages in its input and its output."""
    if step.kind == "mark":
        return step
    if isinstance(given, dict) and isinstance(given.get("tools"), list):
        step.tools = step.tools or given["tools"]
    inputs, outputs = reader.dialect.exchange(given, answer)
    for meaning, value, found in (("request", given, inputs), ("reply", answer, outputs)):
        is_unread = step.kind == "model" and value and not found and meaning not in reader.warnings
        if is_unread and (texts := prose_in(value)):
            reader.warnings[meaning] = (
                f"no message was found in the {meaning} of some model calls, though it has text "
                f"under {texts[max(texts, key=len)]!r:.60}. Give its full path with --column "
                f"{meaning}=PATH."
            )
    return replace(step, inputs=inputs, outputs=outputs)


def with_call(step: Step, name: Any, id: Any, arguments: Any, output: Any) -> Step:
    """Fill a tool step with its call and result, without the wrappers that frameworks add."""
    arguments, parsed = decoded(arguments), decoded(output)
    if isinstance(arguments, dict) and arguments.keys() == {"input"}:
        arguments = decoded(arguments["input"])
    if isinstance(parsed, str):
        output = parsed
    if isinstance(parsed, dict) and parsed.keys() == {"output"}:
        output = parsed = parsed["output"]
    if isinstance(parsed, dict) and "lc" in parsed:
        parsed = parsed.get("kwargs")
    if isinstance(parsed, dict) and "content" in parsed:
        is_wrapper = "tool_call_id" in parsed or parsed.keys() <= {"content", "isError"}
        if is_wrapper:
            id, output = id or parsed.get("tool_call_id"), parsed["content"]
    call = call_of({"id": id, "name": name, "arguments": arguments})
    step.inputs = [{"role": "assistant", "content": None, "tool_calls": [call]}]
    step.outputs = [result_of({"id": id, "content": output})]
    return step


def _with_tool(step: Step, span: Span) -> Step:
    attributes, events = span.attributes, dict(span.events)
    arguments = first(attributes, *_ARGUMENTS.split())
    arguments = arguments or events.get("gen_ai.tool.message", {}).get("content")
    output = first(attributes, *_RESULTS.split())
    if output is None:
        output = decoded(events.get("gen_ai.choice", {}).get("message"))
    if output is None and "exception" in events:
        output = f"Error: {events['exception'].get('exception.message', '')}"
    name = first(attributes, *TOOL_NAMES) or span.name.removeprefix("execute_tool ")
    return with_call(step, name, first(attributes, *CALL_IDS), arguments, output)


def _messages(span: Span, kind: Kind) -> tuple[Any, Any]:
    attributes = dict(span.attributes)
    for _, carried in span.events:
        attributes |= {k: v for k, v in carried.items() if k.startswith("gen_ai.")}
    said = [
        _event_message(found[1], fields)
        for name, fields in span.events
        if (found := _EVENT.fullmatch(name))
    ]
    choices = [_choice(fields) for name, fields in span.events if name == "gen_ai.choice"]
    inputs = (
        decoded(attributes.get("gen_ai.input.messages"))
        or _numbered(attributes, "llm.input_messages.")
        or _numbered(attributes, "gen_ai.prompt.")
        or said
        or decoded(first(attributes, *_INPUTS.split()))
    )
    answers = decoded(attributes.get("gen_ai.output.messages"))
    completions = _numbered(attributes, "gen_ai.completion.")
    outputs = (
        (_first_candidate(answers) if kind == "model" else answers)
        or _numbered(attributes, "llm.output_messages.")
        or [{"role": "assistant", **m} for m in completions if m.get("role") != "thinking"][:1]
        or choices[:1]
        or decoded(first(attributes, *_OUTPUTS.split()))
        or _vercel_answer(attributes)
    )
    return inputs, outputs


def _vercel_answer(attributes: Json) -> Json | None:
    text = first(attributes, "ai.response.text", "ai.response.object", "ai.result.text")
    calls = first(attributes, "ai.response.toolCalls", "ai.result.toolCalls")
    return {"role": "assistant", "text": text, "toolCalls": calls} if text or calls else None


def _first_candidate(answers: Any) -> Any:
    """Return the first of a model's output messages, which are alternatives to each other."""
    is_choice = isinstance(answers, list) and all(a.get("role") == "assistant" for a in answers)
    return answers[:1] if is_choice else answers


def _event_message(role: str, fields: Json) -> Json:
    return {
        "role": role,
        "content": from_json_text(fields.get("content")),
        "tool_calls": decoded(fields.get("tool_calls")),
        "tool_call_id": fields.get("id"),
        "parts": None,
    }


def _choice(fields: Json) -> Json:
    message = decoded(fields.get("message"))
    inner = message if isinstance(message, dict) else {"content": fields.get("message")}
    return _event_message("assistant", {**fields, **inner})


def _numbered(attributes: Json, prefix: str) -> list[Json]:
    """A list that was flattened into attributes such as PREFIX.0.message.role."""
    root: Json = {}
    for name, value in attributes.items():
        if name.startswith(prefix) and name[len(prefix) :][:1].isdigit():
            *path, last = _WRAPPERS.sub("", name[len(prefix) :]).split(".")
            node = root
            for part in path:
                node = node.setdefault(part, {})
            node[last] = from_json_text(value) if last == "content" else value
    check_depth(root)
    return _lists(root) or []


def _lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if all(map(str.isdecimal, node)):
        return [_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _lists(value) for key, value in node.items()}


def _tools(attributes: Json) -> list[Any] | None:
    listed = decoded(attributes.get("gen_ai.tool.definitions"))
    listed = listed or list(map(decoded, decoded(attributes.get("ai.prompt.tools")) or ()))
    listed = listed or [decoded(t.get("json_schema")) for t in _numbered(attributes, "llm.tools.")]
    return listed if isinstance(listed, list) and listed else None
