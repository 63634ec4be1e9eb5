"""A paused decision, as it is kept in the checkpoint. Resuming reads nothing else."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import ValidationError

from agentguard import Decision, InputError
from agentguard.messages import Record


class Pending(Record):
    version: Literal[1] = 1
    decision: Decision
    messages: list[dict[str, Any]]
    """Each candidate as the model's own message, serialised by LangChain."""
    tools: list[dict[str, Any]]
    repeats: list[int]
    """For each of the action's calls, how often it has been turned down before."""
    withheld: bool
    """Whether the history holds a stand-in, and not the chosen message."""
    store: str | None = None
    """Whose queue may hold a verdict that comes before the application's."""

    @classmethod
    def load(cls, stored: Any) -> Pending:
        try:
            return cls.model_validate(stored)
        except ValidationError as error:
            raise InputError(
                "This paused decision is damaged or from a newer agentguard "
                f"({error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}): upgrade agentguard."
            ) from error
