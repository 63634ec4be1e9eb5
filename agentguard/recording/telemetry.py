"""A decision as an OpenTelemetry span and metrics, by the GenAI conventions."""

from __future__ import annotations

import json
import os
import time
from typing import Any

from opentelemetry import metrics, trace

from agentguard.config import Config
from agentguard.messages import Json, text_of
from agentguard.models import Prompt
from agentguard.risk import Decision
from agentguard.traces import Masker
from agentguard.traces.dialects import calls_of, decoded, read_messages

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_SECONDS = [0.01 * 2**power for power in range(14)]

# These forward to the providers that the application sets, before or after this import.
_tracer = trace.get_tracer("agentguard")
_meter = metrics.get_meter("agentguard")
_duration = _meter.create_histogram(
    "agentguard.step.duration", "s", "A whole step", explicit_bucket_boundaries_advisory=_SECONDS
)
_samples = _meter.create_histogram(
    "agentguard.step.samples",
    "{sample}",
    "Samples drawn in a step",
    explicit_bucket_boundaries_advisory=[1, 2, 3, 5, 10, 20, 50],
)
_decisions = _meter.create_counter("agentguard.decisions", "{decision}", "Steps, by outcome")


def is_wanted() -> bool:
    """Return whether the application has set up a tracer or a meter."""
    providers = trace.get_tracer_provider(), metrics.get_meter_provider()
    return any("Proxy" not in type(provider).__name__ for provider in providers)


def _span(model: str, provider: str, conversation: str | None, seconds: float) -> trace.Span:
    """Start a span that is backdated by `seconds`, for a step that has just ended.

    No span is kept open during a step, because a step moves between threads and tasks.
    """
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": model,
        **({"gen_ai.conversation.id": conversation} if conversation else {}),
    }
    started = time.time_ns() - int(seconds * 1e9)
    return _tracer.start_span(f"chat {model}", attributes=attributes, start_time=started)


def failed(error: Exception, conversation: str, model: str, provider: str, seconds: float) -> None:
    """Record a step that ended in an error."""
    # Record only the error's type, because its message can quote the request.
    kind = type(error).__name__
    span = _span(model, provider, conversation, seconds)
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)
    span.end()
    _duration.record(seconds, {"gen_ai.request.model": model, "error.type": kind})


def decided(
    decision: Decision, prompt: Prompt, provider: str, config: Config, masker: Masker
) -> None:
    """Record a decision as a span and as metrics."""
    usage, tree = decision.usage, decision.tree
    labels: Json = {
        "gen_ai.request.model": decision.model,
        "agentguard.policy": decision.policy,
        "agentguard.basis": decision.basis,
        "agentguard.mode": config.gate.mode,
        "agentguard.guarded": decision.guarded,
        "agentguard.escalate": decision.escalate,
        "agentguard.outcome": decision.outcome,
    }
    _duration.record(usage.seconds, labels)
    _samples.record(usage.samples, labels)
    _decisions.add(1, labels)
    span = _span(decision.model, provider, masker.id(decision.conversation_id or ""), usage.seconds)
    if span.is_recording():
        attributes = labels | {
            "gen_ai.agent.version": config.recording.agent_version,
            "agentguard.settings_version": decision.settings_version,
            "gen_ai.agent.name": decision.agent,
            "gen_ai.request.temperature": config.sampling.temperature,
            "gen_ai.request.seed": config.sampling.seed,
            "gen_ai.request.choice.count": usage.samples if usage.samples != 1 else None,
            "gen_ai.usage.input_tokens": usage.prompt_tokens,
            "gen_ai.usage.output_tokens": usage.completion_tokens,
            "agentguard.decision.id": decision.id,
            "agentguard.confidence": decision.confidence,
            "agentguard.p_correct": decision.p_correct,
            "agentguard.candidates": len(decision.candidates),
            "agentguard.retries": len(decision.attempts),
            "agentguard.requests": usage.requests,
        }
        for name in ("leaf_count", "best_logprob", "covered_mass", "entropy") if tree else ():
            attributes[f"agentguard.tree.{name}"] = getattr(tree, name)
        if _captures(config):
            attributes |= _content(decision, prompt, masker)
        span.set_attributes({name: v for name, v in attributes.items() if v is not None})
    span.end()


def _captures(config: Config) -> bool:
    if config.recording.export_content is not None:
        return config.recording.export_content
    return os.environ.get(_CAPTURE, "").upper() in ("SPAN_ONLY", "SPAN_AND_EVENT")


def _content(decision: Decision, prompt: Prompt, masker: Masker) -> Json:
    history = masker.messages(read_messages(list(prompt.messages), "user"))
    answer = masker.message((decision.observed or decision.action).to_message())
    ending = "tool_call" if calls_of(answer) else "stop"
    return {
        "gen_ai.input.messages": json.dumps(list(map(_in_parts, history)), default=str),
        "gen_ai.output.messages": json.dumps([_in_parts(answer) | {"finish_reason": ending}]),
        "agentguard.reason": masker.text(decision.reason),
    }


def _in_parts(message: Json) -> Json:
    text = text_of(message)
    if message["role"] == "tool":
        result = {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": text}
        return {"role": "tool", "parts": [result]}
    parts: list[Any] = [{"type": "text", "content": text}] if text else []
    for call in calls_of(message):
        name, arguments = call["function"]["name"], decoded(call["function"]["arguments"])
        parts.append(
            {"type": "tool_call", "id": call.get("id"), "name": name, "arguments": arguments}
        )
    return {"role": message["role"], "parts": parts}
