"""Translating the Agents SDK's inputs and responses for the guard."""

from __future__ import annotations

from typing import Any, cast

import agents
from agents import ModelResponse

from agentguard.integration import first_id, folded_result
from agentguard.models import Sample
from agentguard.models.remote import sample_from
from agentguard.wire import CODECS, TokenCounts


def folded(given: Any) -> list[Any]:
    """Return the input with each reissued call and its result moved into the answer that paused."""
    items: list[Any] = []
    answer: dict[str, int] = {}  # Where the latest answer's calls stand, by their ids.
    for item in cast(list[Any], agents.ItemHelpers.input_to_new_input_list(given)):
        is_call, id = item.get("type") == "function_call", first_id(item.get("call_id") or "")
        if not (id and answer):
            if is_call:
                answer = answer if len(items) - 1 in answer.values() else {}
                answer[item["call_id"]] = len(items)
            items.append(item)
        elif is_call and id in answer:
            items[answer[id]] = items[answer[id]] | {
                key: item[key] for key in ("name", "arguments")
            }
        elif is_call:
            answer[id] = max(answer.values()) + 1
            items.insert(answer[id], item | {"call_id": id})
        else:
            results = range(max(answer.values()) + 1, len(items))
            at = next((at for at in results if items[at].get("call_id") == id), len(items))
            denial = items[at]["output"] if at < len(items) else ""
            output = folded_result(denial, item["output"])
            items[at : at + 1] = [item | {"call_id": id, "output": output}]
    return items


def counts_of(usage: Any) -> TokenCounts:
    """Return the SDK's usage as the guard counts it."""
    cached = getattr(usage.input_tokens_details, "cached_tokens", 0)
    reasoning = getattr(usage.output_tokens_details, "reasoning_tokens", 0)
    return TokenCounts(usage.input_tokens, usage.output_tokens, cached or 0, reasoning or 0)


def as_usage(usage: Any) -> agents.Usage:
    """Return the usage of a streamed response as the SDK's own type."""
    return agents.Usage(1, input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)


def to_sample(response: ModelResponse) -> Sample:
    """Return a response as a sample."""
    output = [item.model_dump(exclude_unset=True) for item in response.output]
    (choice,) = CODECS["responses"].read_reply({"output": output})
    finished = all(item.get("status") != "incomplete" for item in output)
    action = choice.action.without_provider_fields()
    sample = sample_from(action, None, finished=finished, thought=choice.thought, native=response)
    sample.refused = choice.refused and not action.tool_calls
    sample.billed = counts_of(response.usage), {}
    return sample


def copy_thinking(source: ModelResponse, response: ModelResponse) -> None:
    """Give `response` the signed thinking of `source`. Only Claude's comes as "thinking_blocks"."""

    def is_signed(item: Any) -> bool:
        data = getattr(item, "provider_data", None) or {}
        return item.type == "reasoning" and "thinking_blocks" in data

    rest = [item for item in response.output if not is_signed(item)]
    response.output = [*filter(is_signed, source.output), *rest]
