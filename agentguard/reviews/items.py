"""An item of the review queue, as reviewers and operators see it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from agentguard.messages import Action, Json, Record, ToolCall
from agentguard.reviews.verdicts import Verdict
from agentguard.risk import Decision

Status = Literal["pending", "decided", "delivered", "expired", "voided", "audit"]
Ending = Literal["ran", "did not run", "unknown"]

_CONTEXT_MESSAGES = 16


class CallResult(Record):
    """How one call of a reviewed or audited action ended. `why` is None if it ran without error."""

    call: ToolCall
    outcome: Ending
    why: str | None = None


class Item(Record):
    """One escalation or audit in the review queue.

    Attributes:
        id: The id of the decision.
        status: Where the review stands, as described in `agentguard.reviews.states`.
        source: The framework's name for a paused run, "request" for a request that waits, and
            "application" for a verdict from `on_escalate`. An audit has none.
        decision: The decision. It is unmasked while it waits, because it is what would run.
        messages: The latest messages, and all of the user's earlier ones.
        omitted: How many earlier messages are not in `messages`.
        tools: The definitions of the tools that the candidates call.
        verdict: The reviewer's answer, once there is one.
        turned_down: The positions of the calls that the reviewer did not accept as they stood.
        correct: Whether the guard's chosen action was right. Calibration uses this label.
        observed_correct: In observe mode, whether the action that the agent took was right.
        outcome: "ran", "did not run" or "unknown". It is None until the review is over.
        why: Why the action did not run, or why nobody knows whether it did.
        results: The same for each call, once the agent has collected the verdict.
    """

    id: str
    agent: str | None
    conversation_id: str | None
    status: Status
    source: str | None
    created: float
    deadline: float | None
    decision: Decision
    messages: list[dict[str, Any]]
    omitted: int = 0
    tools: list[dict[str, Any]]
    verdict: Verdict | None
    turned_down: list[int] = []
    correct: bool | None
    observed_correct: bool | None
    reviewer: str | None
    decided: float | None
    outcome: Ending | None
    why: str | None
    results: list[CallResult] = []

    @classmethod
    def from_row(cls, row: Any) -> Item:
        """Read a row of the store's reviews table."""
        fields = {**row._mapping, **row.context, **(row.waiting or {})}
        lists = {name: fields[name] or [] for name in ("turned_down", "results")}
        return cls.model_validate(fields | lists | {"conversation_id": row.conversation})

    @property
    def taken(self) -> Action:
        """The action that an audit is about. In observe mode that is the agent's own action."""
        return self.decision.observed or self.decision.action

    @property
    def guard_chose_otherwise(self) -> bool:
        """Whether, in observe mode, the guard would have taken another action than the agent."""
        taken, chosen = (
            [(call.name, call.arguments) for call in action.tool_calls] or action.text
            for action in (self.taken, self.decision.action)
        )
        return taken != chosen

    @property
    def answer_is_tool_result(self) -> bool:
        """Whether a "respond" message goes to the model as a tool's result, and not to the user."""
        return self.source not in (None, "request", "application") and bool(
            self.decision.action.tool_calls
        )

    @property
    def doubtful_argument(self) -> tuple[str, float] | None:
        """The name and confidence of the argument that the model was least sure of."""
        values = (pair for call in self.decision.argument_confidence for pair in call.items())
        return min(values, key=lambda pair: pair[1], default=None)


def new_row(masked: Decision, messages: list[Json], tools: Sequence[Any], now: float) -> Json:
    """Return the columns that every new item has. The decision and messages are already masked."""
    earlier = [m for m in messages[:-_CONTEXT_MESSAGES] if m["role"] == "user"]
    called = {call.name for c in masked.candidates for call in c.action.tool_calls}
    return {
        "id": masked.id,
        "agent": masked.agent,
        "conversation": masked.conversation_id,
        "created": now,
        "sampled": masked.sampled,
        "decision": masked.model_dump(mode="json", exclude={"tree"}),
        "context": {
            "messages": earlier + messages[-_CONTEXT_MESSAGES:],
            "omitted": len(messages[:-_CONTEXT_MESSAGES]) - len(earlier),
            "tools": [tool for tool in tools if tool["function"]["name"] in called],
        },
    }


def ending_columns(results: Sequence[CallResult]) -> Json:
    """Return the columns that say how an item ended. A text has no results, and counts as run."""
    order = ("unknown", "ran", "did not run")
    lead = min(results, key=lambda result: order.index(result.outcome), default=None)
    return {
        "results": [result.model_dump(mode="json") for result in results],
        "outcome": lead.outcome if lead else "ran",
        "why": lead and lead.why,
    }
