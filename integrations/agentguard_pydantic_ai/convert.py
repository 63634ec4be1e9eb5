"""Translating Pydantic AI's requests and responses for the guard."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from agentguard import Action, ToolCall
from agentguard.integration import GUARD_NOTE, first_id, folded_result
from agentguard.messages import Json, Message, Toolbox, text_of
from agentguard.models import Prompt, Sample
from agentguard.models.remote import FrameworkModel, Reply, sample_from
from agentguard.wire import TokenCounts

_SETTINGS = ("temperature", "top_p", "top_k", "seed", "max_tokens")


def to_prompt(history: Sequence[ai.ModelMessage], parameters: ModelRequestParameters) -> Prompt:
    """Return a request in OpenAI's format."""
    instructions = "\n\n".join(part.content for part in parameters.instruction_parts or ())
    messages = [{"role": "system", "content": instructions}] if instructions else []
    tools = [
        {"name": t.name, "description": t.description or "", "parameters": t.parameters_json_schema}
        for t in parameters.tool_defs.values()
    ]
    messages += [message for entry in history for message in _as_chat(entry)]
    toolbox = Toolbox(tools, originals=parameters.function_tools)
    return Prompt(messages or [{"role": "user", "content": ""}], toolbox)


def _as_chat(message: ai.ModelMessage) -> Iterator[Any]:
    if isinstance(message, ai.ModelResponse):
        yield to_action(message).to_message()
        return
    for part in message.parts:
        if isinstance(part, ai.SystemPromptPart):
            yield {"role": "system", "content": part.content}
        elif isinstance(part, ai.UserPromptPart):
            items = [part.content] if isinstance(part.content, str) else part.content
            texts = (i if isinstance(i, str) else getattr(i, "content", "[file]") for i in items)
            yield {"role": "user", "content": "\n".join(texts)}
        elif isinstance(part, ai.ToolReturnPart):
            text = part.model_response_str(wrap_if_error=False)
            is_plain = part.outcome == "success" or text.startswith("Not run")
            yield _result(part.tool_call_id, text if is_plain else f"Error: {text}")
        elif isinstance(part, ai.RetryPromptPart) and part.tool_name:
            yield _result(part.tool_call_id, f"Error: {part.model_response()}")
        elif isinstance(part, ai.RetryPromptPart | ai.RetryFeedbackPart):
            # The framework wrote this, so it must not count as the start of a user's turn.
            yield {"role": "user", "content": f"{GUARD_NOTE} {part.model_response()}"}


def _result(id: str, text: str) -> Json:
    return {"role": "tool", "tool_call_id": id, "content": text}


def to_action(response: ai.ModelResponse) -> Action:
    """Return the words and the calls of a response."""
    calls = [
        ToolCall.from_json(part.tool_name, part.args or {}, part.tool_call_id)
        for part in response.tool_calls
    ]
    return Action(text=response.text or "", tool_calls=calls)


def to_sample(response: ai.ModelResponse) -> Sample:
    """Return a response as a sample."""
    action, usage, ending = to_action(response), response.usage, response.finish_reason
    finished = ending not in ("length", "content_filter", "error")
    thought = bool(response.thinking)
    sample = sample_from(action, None, finished=finished, thought=thought, native=response)
    sample.refused = ending == "content_filter" and not action.tool_calls
    counts = TokenCounts(
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        0,
        usage.cache_write_tokens,
    )
    sample.billed = counts, {}
    return sample


def _folded(history: Sequence[Any]) -> list[Any]:
    """Return the history with reissued calls and their results in the answer that paused."""
    told: list[Any] = []
    for message in history:
        ids = [first_id(getattr(part, "tool_call_id", "")) for part in message.parts]
        earlier = (at for at in reversed(range(len(told))) if told[at].kind == message.kind)
        if not any(ids) or (at := next(earlier, None)) is None:
            told.append(message)
            continue
        parts = list(told[at].parts)
        for id, part in zip(ids, message.parts, strict=True):
            known = [getattr(other, "tool_call_id", None) for other in parts]
            if not (id and id in known):
                parts.append(replace(part, tool_call_id=id) if id else part)
                continue
            old = parts[place := known.index(id)]
            if message.kind == "response":
                parts[place] = replace(old, tool_name=part.tool_name, args=part.args)
            else:
                content = folded_result(old.content, part.content)
                parts[place] = replace(part, tool_call_id=id, content=content)
        told[at] = replace(told[at], parts=parts)
    return told


def _copy_thinking(source: ai.ModelResponse, response: ai.ModelResponse) -> None:
    if response.provider_name == "anthropic":
        thoughts = [part for part in source.parts if isinstance(part, ai.ThinkingPart)]
        rest = [part for part in response.parts if not isinstance(part, ai.ThinkingPart)]
        response.parts = [*thoughts, *rest]


def to_backend(
    rejected: dict[Any, Any],
    model: Model,
    history: list[ai.ModelMessage],
    settings: ModelSettings | None,
    parameters: ModelRequestParameters,
) -> FrameworkModel:
    """Return the back end that sends this request to the agent's model."""

    async def send(model: Model, added: Sequence[Message], follows: bool, changes: Json) -> Reply:
        kinds: dict[str, Any] = {"system": ai.SystemPromptPart}
        parts = [kinds.get(m["role"], ai.UserPromptPart)(text_of(m)) for m in added]
        if not follows and model.system == "anthropic":
            # This is the judge, whose system message is the same for every write.
            changes = changes | {"anthropic_cache_instructions": True}
        response = await model.request(
            [*(_folded(history) if follows else ()), *([ai.ModelRequest(parts)] if parts else ())],
            cast(ModelSettings, {**((settings or {}) if follows else {}), **changes}),
            parameters if follows else ModelRequestParameters(),
        )
        return Reply(response.provider_response_id, [to_sample(response)])

    own: Json = {**(model.settings or {}), **(settings or {})}
    body = {
        "tools": [{"type": tool.kind} for tool in parameters.native_tools],
        "conversation": own.get("openai_conversation_id"),
    }
    sampling = {name: own.get(name) for name in _SETTINGS}
    return FrameworkModel(
        model,
        model.model_name,
        model.base_url or "",
        sampling,
        send,
        _copy_thinking,
        body,
        rejected,
    )
