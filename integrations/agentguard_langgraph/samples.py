"""Reading a LangChain model's answer as a sample."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage

from agentguard.messages.action import new_call_id
from agentguard.models import Sample
from agentguard.models.remote import (
    sample_from,
)
from agentguard.wire.codec import TokenCounts, count_at
from agentguard_langgraph.convert import NATIVE, dump_message, to_action

_REFUSED = {
    "content_filter",
    "content_filtered",
    "guardrail_intervened",
    "refusal",
    "safety",
    "prohibited_content",
}
_CUT_OFF = {"length", "max_tokens", "incomplete", "model_context_window_exceeded", *_REFUSED}
FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_THOUGHTS = ("reasoning", "reasoning_content", "thinking", "redacted_thinking")


@dataclass
class Native:
    """A sample as the LangChain model returned it."""

    message: AIMessage
    unsent: list[Any] | None = None
    """If it was streamed, the chunks that have not reached the caller."""


# LangChain reports cache writes under the first name, or by their lifetime under the others.
_CACHE_WRITES = ("cache_creation", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")


def repair_call_ids(message: AIMessage) -> bool:
    """Give the calls new ids if the server omitted or repeated any. Return whether it had."""
    calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    if len({call["id"] for call in calls if call["id"]}) == len(calls):
        return False
    for call in calls:
        call["id"] = new_call_id()
    message.additional_kwargs.pop("tool_calls", None)
    return True


def read_message(message: AIMessage) -> Sample:
    """Return a model's answer as a sample."""
    metadata, action = message.response_metadata, to_action(message)
    logprobs = metadata.get("logprobs")
    blocks = [block for block in message.content if isinstance(block, dict)]
    endings = {str(metadata.get(key)).lower() for key in (*FINISH_KEYS, "normalized_finish_reason")}
    refusals = (place.get("refusal") for place in (message.additional_kwargs, *blocks))
    refusal = next(filter(None, refusals), "")
    action.text = action.text or refusal
    sample = sample_from(
        action,
        logprobs.get("content") if isinstance(logprobs, dict) else logprobs,
        finished=bool(refusal) or not endings & _CUT_OFF,
        thought=bool(
            usage_of(message)[0].reasoning
            or message.additional_kwargs.get("reasoning_content")
            or any(block.get("type") in _THOUGHTS for block in blocks)
        ),
        native=Native(message),
    )
    sample.billed = usage_of(message)
    sample.refused = bool(refusal or endings & _REFUSED) and not action.tool_calls
    return sample


def usage_of(message: AIMessage) -> tuple[TokenCounts, dict[str, Any]]:
    """Return what a message was billed for, and its cost if the provider states one."""
    usage, metadata = message.usage_metadata, message.response_metadata
    counts = TokenCounts(
        count_at(usage, "input_tokens"),
        count_at(usage, "output_tokens"),
        count_at(usage, "input_token_details", "cache_read"),
        count_at(usage, "output_token_details", "reasoning"),
        sum(count_at(usage, "input_token_details", name) for name in _CACHE_WRITES),
    )
    billed = metadata.get("token_usage")
    cost = billed.get("cost") if isinstance(billed, dict) else metadata.get("cost")
    return counts, {"cost": cost} if cost else {}


def keep_reasoning(sample: Sample) -> None:
    """Save the LangChain message in the action if it has more than text and calls.

    A chat message has no place for parts such as reasoning, so `from_chat` restores them from this
    copy.
    """
    message = sample.native.message
    has_blocks = any(b.get("type") != "text" for b in message.content if isinstance(b, dict))
    if sample.action and (has_blocks or any(message.additional_kwargs.values())):
        sample.action.provider_fields = {NATIVE: dump_message(message)}


def without_logprobs(message: AIMessage) -> AIMessage:
    """Return a copy without the log-probabilities that only the guard asked for."""
    metadata = {k: v for k, v in message.response_metadata.items() if k != "logprobs"}
    return message.model_copy(update={"response_metadata": metadata})
