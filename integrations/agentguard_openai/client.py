"""Guarding the client of a provider's SDK."""

from __future__ import annotations

import inspect
from typing import Any, TypeVar, Unpack, cast

import openai

from agentguard import Decision, Guard, InputError
from agentguard.integration import Handler, SettingsWithModel
from agentguard.models.openai import OpenAIModel
from agentguard.models.remote.hosted import HostedModel
from agentguard_openai.wrapping import Wrapping

ClientT = TypeVar("ClientT")


def wrap(
    client: ClientT,
    guard: Guard | None = None,
    *,
    on_escalate: Handler | None = None,
    **settings: Unpack[SettingsWithModel],
) -> ClientT:
    """Return a copy of the client whose chat completions, responses or messages are guarded.

    Args:
        client: A sync or async client of the `openai` or the `anthropic` package, such as
            `OpenAI`, `AsyncAzureOpenAI`, `Anthropic` or `AnthropicBedrock`.
        guard: A guard to use. If it has a model, that model answers in place of the client's.
        on_escalate: Your own reviewer. It gets the decision, and returns True to approve it, an
            `Action` to use instead, or False or None to withhold it.
        **settings: Any of the settings of `Guard`.
    """
    model: HostedModel
    if isinstance(client, openai.OpenAI | openai.AsyncOpenAI):
        from agentguard_openai.openai_client import guarded

        model = OpenAIModel("", client=client)
    elif any(kind.__module__ == "anthropic._base_client" for kind in type(client).__mro__):
        from agentguard.models.anthropic import AnthropicModel
        from agentguard_openai.anthropic_client import guarded

        model = AnthropicModel("", client=client)
    else:
        raise InputError(
            f"wrap() takes an OpenAI or Anthropic client, not {type(client).__name__}."
        )
    if inspect.iscoroutinefunction(on_escalate) and not model.connection.is_async:
        raise InputError("An async on_escalate needs an async client, such as AsyncOpenAI.")
    guard = guard.replace(**settings) if guard else Guard(**settings)
    if on_escalate and guard.config.reviews.hold:
        raise InputError("on_escalate and hold each decide escalations: give one of them.")
    return cast(ClientT, guarded(Wrapping(guard, on_escalate, model)))


def decision_of(reply: Any) -> Decision | None:
    """Return the decision attached to an answer, or to the last event of a stream."""
    attached = getattr(reply, "agentguard", None)
    return Decision.model_validate(attached) if attached else None
