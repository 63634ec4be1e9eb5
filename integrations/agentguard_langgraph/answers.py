"""Describing a LangGraph thread to the guard, and turning the guard's result into a message."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, SystemMessage
from langgraph.runtime import get_runtime

from agentguard import Action, Decision, Guard, ToolCall
from agentguard.integration import Flow, HeldCall, Situation, StepResult, as_context
from agentguard.models import Model, Prompt, Sample
from agentguard_langgraph.backend import LangChainModel
from agentguard_langgraph.convert import dump_message, to_message, to_prompt, with_calls
from agentguard_langgraph.history import for_checks, held_calls, notes_of, with_notes
from agentguard_langgraph.pending import Pending
from agentguard_langgraph.samples import Native

_SUMMARY = {"id", "confidence", "basis", "escalate", "outcome", "reason", "usage"}


def situation_of(
    sent: Sequence[BaseMessage],
    thread: Sequence[BaseMessage] | None,
    answer_tools: frozenset[str] | None,
) -> Situation:
    """Describe a step to the guard.

    Args:
        sent: The messages that the model gets, which other middleware may have trimmed.
        thread: All of the thread's messages, if they are known.
        answer_tools: Under structured output, the tools that only carry the answer.
    """
    instructions = [message for message in sent[:1] if isinstance(message, SystemMessage)]
    history = [*instructions, *thread] if thread else sent

    def held(may_wait: bool) -> Flow[list[HeldCall]]:
        yield from ()
        return held_calls(history)

    return Situation(
        context=_context(),
        history=to_prompt(for_checks(history), ()).messages,
        held_calls=held,
        answer_tools=answer_tools or frozenset(),
        plain_replies=answer_tools is not None,
    )


def _context() -> Mapping[str, Any] | None:
    """Return the graph's run-time context, which rules read as `context`."""
    try:
        context: Any = get_runtime().context
    except (RuntimeError, AttributeError, KeyError):  # The model was called outside a graph.
        return None
    return as_context(context)


def answer_of(
    guard: Guard,
    backend: Model,
    prompt: Prompt,
    result: StepResult,
    blocked_before: Sequence[ToolCall],
    withholds: Callable[[Decision], bool],
) -> tuple[AIMessage, Pending | None, Any]:
    """Return a step's message, its pending review if it is held, and the chosen sample's usage."""
    decision = result.decision
    shown = decision.candidates if decision.escalate else decision.candidates[:1]
    candidates = [_message(c.action, s) for c, s in zip(shown, result.samples, strict=False)]
    message, pending = _with_usage(candidates[0], backend, decision), None
    notes = decision.model_dump(mode="json", include=_SUMMARY)
    notes["calls"] = {call.id: call.name for call in decision.action.tool_calls}
    notes |= {"retry_notes": list(result.notes)} if result.notes else {}
    if decision.escalate:
        meaning, calls = guard.reader(prompt).meaning, decision.action.tool_calls
        notes["held"] = [calls[i].model_dump(mode="json") for i in decision.calls_to_review]
        earlier = list(map(meaning, blocked_before))
        counts = (1 + earlier.count(meaning(calls[index])) for index in decision.blocked_calls)
        pending = Pending(
            decision=decision,
            messages=list(map(dump_message, candidates)),
            tools=[dict(tool) for tool in prompt.tools.definitions],
            times_blocked=max(counts, default=0),
            withheld=withholds(decision),
            rules=[rule for rule in guard.config.gate.rules if rule.effect == "block"],
            store=guard.store.database.name if guard.store else None,
        )
        if pending.withheld:
            notes["withheld"] = True
            message = AIMessage("", usage_metadata=message.usage_metadata)
    return with_notes(message, notes), pending, candidates[0].usage_metadata


def is_repaired(sample: Sample, action: Action) -> bool:
    """Return whether the guard corrected an argument's type in the provider's own message."""
    return bool(sample.action and sample.action.tool_calls != action.tool_calls)


def after_other_words(streamed: Sample, last: AIMessageChunk) -> list[AIMessageChunk]:
    """Change the final chunk, `last`, to follow text that has streamed from another sample.

    That sample's reasoning has already streamed, so `last` keeps no reasoning of its own. Return
    that sample's unsent chunks of content, which the caller must emit before `last`.
    """
    rest = last.text.removeprefix(streamed.streamed)
    last.content = words = f"\n\n{rest}" if rest else ""
    if not isinstance(streamed.native, Native):
        return []
    if words and isinstance(streamed.native.message.content, list):
        last.content = [{"type": "text", "text": words}]
    # The streamed reasoning was signed over a history without the retry's notes.
    notes_of(last).pop("retry_notes", None)
    unsent = streamed.native.unsent or ()
    return [
        AIMessageChunk(content=c.content) for c in unsent if c.content and not c.tool_call_chunks
    ]


def _message(action: Action, sample: Sample) -> AIMessage:
    # After an extracted action the provider's own text may go on, unguarded.
    if not isinstance(sample.native, Native) or action.source:
        message = to_message(action)
        if not sample.finished:
            message.response_metadata["finish_reason"] = "length"
        return message
    native = sample.native.message
    return with_calls(native, action.tool_calls) if is_repaired(sample, action) else native


def _with_usage(message: AIMessage, backend: Model, decision: Decision) -> AIMessage:
    if isinstance(backend, LangChainModel):
        # Drop the usage: each sample has reported its own to the callbacks, which would otherwise
        # count the chosen sample twice.
        return message.model_copy(update={"usage_metadata": None})
    usage = decision.usage
    message.response_metadata["model_name"] = backend.name
    message.usage_metadata = {
        "input_tokens": usage.prompt_tokens,
        "output_tokens": usage.completion_tokens,
        "total_tokens": usage.tokens,
        "input_token_details": {"cache_read": usage.cached_tokens},
        "output_token_details": {"reasoning": usage.reasoning_tokens},
    }
    return message
