"""An item of the review queue, as reviewers and operators see it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from agentguard.messages import Action, Json, Record, ToolCall, text_of
from agentguard.messages.history import current_turn, is_from_user
from agentguard.reviews.mentions import RecordSummary, records_behind
from agentguard.reviews.verdicts import Verdict
from agentguard.risk import Decision
from agentguard.traces.conversation import instructs

Status = Literal["pending", "decided", "delivered", "expired", "voided", "audit"]
Ending = Literal["ran", "did not run", "unknown"]

_CONTEXT_MESSAGES = 16


class CallResult(Record):
    """How one call of a reviewed or audited action ended. `why` is None if it ran without error."""

    call: ToolCall
    outcome: Ending
    why: str | None = None


class Utterance(NamedTuple):
    """A message of `Item.dialogue`, and how many messages were left out just before it."""

    message: Json
    left_out: int


class Item(Record):
    """One escalation or audit in the review queue.

    Attributes:
        id: The id of the decision.
        status: Where the review stands, as described in `agentguard.reviews.states`.
        source: The framework's name for a paused run, "request" for a request that waits, and
            "application" for a verdict from `on_escalate`. An audit has none.
        decision: The decision. It is unmasked while it waits, because it is what would run.
        messages: The latest messages. Of the earlier ones, all of the user's, each after the words
            of the agent that it answers.
        places: The index of each of `messages` in the step's history. It is empty for an item that
            an earlier version stored.
        omitted: How many earlier messages are not in `messages`.
        records: What earlier tool results say about the ids in the candidates' calls.
        can_run: False if the request has been answered already and cannot come back for the
            verdict, because it had no conversation id. The verdict is then only a label.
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
    places: list[int] = []
    omitted: int = 0
    records: dict[str, RecordSummary] = {}
    can_run: bool = True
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
        # A request that waits, or that a retry can rejoin, is stored with the key of its turn.
        can_run = row.source != "request" or bool(row.turn) or "places" not in row.context
        derived = {"conversation_id": row.conversation, "can_run": can_run}
        return cls.model_validate(fields | lists | derived)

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
    def dialogue(self) -> list[Utterance]:
        """Everything that the user said, each message after the agent's words that it answers."""
        said: list[Utterance] = []
        # An item with no `places` has all of its gaps before its latest messages.
        latest = len(self.messages) - _CONTEXT_MESSAGES
        places = self.places or [
            n + self.omitted * (n >= latest) for n in range(len(self.messages))
        ]
        offer, previous = None, -1
        for place, message in zip(places, self.messages, strict=True):
            if message["role"] == "assistant" and text_of(message):
                offer = place, message
            elif instructs(message) and place == previous + 1:
                previous = place  # The system prompt is no part of what was said.
            elif is_from_user(message):
                for at, own in filter(None, [offer, (place, message)]):
                    said.append(Utterance(own, at - previous - 1))
                    previous = at
                offer = None
        return said

    @property
    def since_user(self) -> list[Json]:
        """The kept messages that follow the user's last one, such as the agent's look-ups."""
        return [dict(message) for message in current_turn(self.messages)]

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
    places, actions = _kept(messages), [masked.action, *(c.action for c in masked.candidates)]
    calls = [call for own in [*actions, masked.observed] if own for call in own.tool_calls]
    called, records = {call.name for call in calls}, records_behind(calls, messages)
    return {
        "id": masked.id,
        "agent": masked.agent,
        "conversation": masked.conversation_id,
        "created": now,
        "sampled": masked.sampled,
        "decision": masked.model_dump(mode="json", exclude={"tree"}),
        "context": {
            "messages": [messages[at] for at in places],
            "places": places,
            "omitted": len(messages) - len(places),
            "records": {key: record.model_dump() for key, record in records.items()},
            "tools": [tool for tool in tools if tool["function"]["name"] in called],
        },
    }


def _kept(messages: list[Json]) -> list[int]:
    """Return the indexes of the messages that an item keeps: see `Item.messages`."""
    kept, offer = set(range(len(messages))[-_CONTEXT_MESSAGES:]), None
    for at, message in enumerate(messages):
        if message["role"] == "user":
            kept |= {at} if offer is None else {at, offer}
        elif message["role"] == "assistant" and text_of(message):
            offer = at
    return sorted(kept)


def ending_columns(results: Sequence[CallResult]) -> Json:
    """Return the columns that say how an item ended. A text has no results, and counts as run."""
    order = ("unknown", "ran", "did not run")
    lead = min(results, key=lambda result: order.index(result.outcome), default=None)
    return {
        "results": [result.model_dump(mode="json") for result in results],
        "outcome": lead.outcome if lead else "ran",
        "why": lead and lead.why,
    }
