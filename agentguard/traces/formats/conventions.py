"""Reading a span's attributes, by the GenAI conventions of any age or by OpenInference's."""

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
    read_exchange,
    result_of,
)
from agentguard.traces.dialects.values import check_depth
from agentguard.traces.formats.spans import Span

Kind = Literal["model", "tool", "turn", "mark"]

SESSIONS = (
    "gen_ai.conversation.id",
    "session.id",
    "langfuse.session.id",
    "langsmith.metadata.thread_id",
    "traceloop.association.properties.thread_id",
    "traceloop.association.properties.session_id",
)
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "llm", "generation"), "model"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "agent", "workflow"), "turn"),
}
_INPUTS = ("input.value", "traceloop.entity.input", "gen_ai.prompt", "gcp.vertex.agent.llm_request")
_OUTPUTS = (
    *("output.value", "traceloop.entity.output"),
    *("gen_ai.completion", "gcp.vertex.agent.llm_response"),
)
_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_WRAPPERS = re.compile(r"\b(?:message|tool_call|message_content|tool)\.")


def kind_named(name: object, is_root: bool) -> Kind:
    """Return the kind of step for a span type. An unknown type at the root is a whole run."""
    return _KINDS.get(str(name).lower(), "turn" if is_root else "mark")


def step_of(span: Span) -> Step:
    """Convert a span to a step."""
    attributes = span.attributes
    named = first(
        attributes, "openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind"
    )
    kind = kind_named(named, span.is_root)
    has_messages = "gen_ai.prompt.0.role" in attributes or "gen_ai.input.messages" in attributes
    if not named and (
        has_messages or (span.events and not span.name) or "gen_ai.system" in attributes
    ):
        kind = "model"
    metadata = decoded(attributes.get("metadata"))
    session = first(attributes, *SESSIONS) or (
        isinstance(metadata, dict) and metadata.get("thread_id")
    )
    version = attributes.get("gen_ai.agent.version") or span.resource.get("service.version")
    step = Step(
        # A decision that also reaches the store directly is then one step, not two.
        str(attributes.get("agentguard.decision.id") or f"{span.trace}/{span.id}"),
        kind,
        span.trace,
        span.start,
        span.end,
        session=stated_id(session or None),
        version=str(version)[:MAX_ID_LENGTH] if isinstance(version, str | int | float) else None,
        nested=not span.is_root,
    )
    if kind == "tool":
        return _with_tool(step, span)
    if kind != "mark":
        inputs, outputs = _messages(span)
        if instructions := decoded(attributes.get("gen_ai.system_instructions")):
            step.system = [{"role": "system", "content": as_text(instructions)}]
        step.tools = _tools(attributes)
        return replace(step, inputs=inputs, outputs=outputs)
    return step


def with_call(step: Step, name: Any, id: Any, arguments: Any, output: Any) -> Step:
    """Fill a tool step with its call and result, without the wrappers that frameworks add."""
    arguments, parsed = decoded(arguments), decoded(output)
    if isinstance(arguments, dict) and arguments.keys() == {"input"}:
        arguments = decoded(arguments["input"])
    if isinstance(parsed, dict) and parsed.keys() == {"output"}:
        output = parsed = parsed["output"]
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
    arguments = first(
        attributes, "gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args", *_INPUTS[:2]
    ) or events.get("gen_ai.tool.message", {}).get("content")
    names = ("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response", *_OUTPUTS[:2])
    output = first(attributes, *names)
    if output is None:
        output = decoded(events.get("gen_ai.choice", {}).get("message"))
    if output is None and "exception" in events:
        output = f"Error: {events['exception'].get('exception.message', '')}"
    name = first(attributes, "gen_ai.tool.name", "tool.name", "traceloop.entity.name")
    name = name or span.name.removeprefix("execute_tool ")
    id = first(attributes, "gen_ai.tool.call.id", "tool_call.id", "tool.id")
    return with_call(step, name, id, arguments, output)


def _messages(span: Span) -> tuple[list[Json], list[Json]]:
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
        or decoded(first(attributes, *_INPUTS))
    )
    answers = decoded(attributes.get("gen_ai.output.messages"))
    completions = _numbered(attributes, "gen_ai.completion.")
    outputs = (
        _first_candidate(answers)
        or _numbered(attributes, "llm.output_messages.")
        or [{"role": "assistant", **m} for m in completions if m.get("role") != "thinking"][:1]
        or choices[:1]
        or decoded(first(attributes, *_OUTPUTS))
    )
    return read_exchange(inputs, outputs)


def _first_candidate(answers: Any) -> Any:
    """A model's output messages are alternatives, and a whole run's follow one another."""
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
    listed = listed or [decoded(t.get("json_schema")) for t in _numbered(attributes, "llm.tools.")]
    return listed if isinstance(listed, list) and listed else None
