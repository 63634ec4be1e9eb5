"""A paused decision, as it is kept in the checkpoint. Resuming reads nothing else."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import ValidationError

from agentguard import Decision, InputError
from agentguard.integration import Rule
from agentguard.messages import Record


class Pending(Record):
    """A held decision, with all that its review needs.

    Attributes:
        messages: Each candidate as the model's own message, serialised by LangChain.
        tools: The definitions of the tools that the model was offered.
        times_blocked: How often in this turn, now included, one of its calls has been blocked.
        withheld: Whether the history holds a stand-in for the chosen message.
        rules: The guard's rules with the effect "block", which an edit must meet too.
        store: The store whose queue may get a verdict before the application gives one.
    """

    version: Literal[2] = 2
    decision: Decision
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    times_blocked: int
    withheld: bool
    rules: list[Rule] = []
    store: str | None = None

    @classmethod
    def load(cls, stored: Any) -> Pending:
        """Read a paused decision that this release or an earlier one wrote."""
        try:
            return _from_version_1(stored) if stored["version"] == 1 else cls.model_validate(stored)
        except (ValidationError, KeyError, TypeError) as error:
            raise InputError(
                "This paused decision is damaged, or is from a newer release: upgrade agentguard."
            ) from error


def _from_version_1(stored: dict[str, Any]) -> Pending:
    """Convert a version 1 pause, which counted how often each call had been turned down before."""
    counts = stored["repeats"]
    pending = Pending.model_validate(stored | {"version": 2, "times_blocked": max([0, *counts])})
    decision = pending.decision
    decision.blocked_calls = [index for index, count in enumerate(counts) if count]
    decision.calls_to_review = [index for index in decision.calls_to_review if not counts[index]]
    if decision.blocked_calls:
        decision.feedback = "This call has already been turned down. Do not retry it."
    return pending
