"""What a reviewer is shown, and what they answer."""

from __future__ import annotations

from typing import Any, Literal

from agentguard.errors import InputError
from agentguard.messages import Action, Record, Toolbox, ToolCall
from agentguard.risk import Decision

Status = Literal["pending", "decided", "expired", "voided", "audit"]


class Verdict(Record):
    type: Literal["approve", "pick", "edit", "reject", "respond"]
    index: int | None = None
    """For "pick": which candidate, from 0."""
    arguments: list[dict[str, Any]] | None = None
    """For "edit": the arguments of each of the action's calls."""
    message: str | None = None
    """The reason for "reject", the answer for "respond", or the new text for "edit"."""

    def action(self, decision: Decision) -> Action | None:
        """What goes ahead in place of the decision's action."""
        proposed = decision.action
        if self.type in ("approve", "pick"):
            return decision.candidates[self.index or 0].action if self.type == "pick" else proposed
        if self.type == "edit" and proposed.tool_calls:
            pairs = zip(proposed.tool_calls, self.arguments or (), strict=True)
            calls = [ToolCall.from_json(call.name, new, call.id) for call, new in pairs]
            return Action(text=proposed.text, tool_calls=calls)
        return None if self.type == "reject" else Action(text=self.message or "")

    def check(self, decision: Decision, tools: Toolbox) -> None:
        calls = decision.action.tool_calls
        valid = [index for index, c in enumerate(decision.candidates) if not c.problem]
        if self.type == "approve" and any(call.unparsed is not None for call in calls):
            raise InputError("The call cannot be parsed: edit or reject it.")
        if self.type == "pick" and self.index not in valid:
            raise InputError("That is not one of the valid candidates.")
        if (self.type == "respond" or (self.type == "edit" and not calls)) and not self.message:
            raise InputError("The message is empty: write one, or reject the action.")
        if self.type != "edit" or not calls:
            return
        if len(self.arguments or ()) != len(calls):
            raise InputError(f"Give the arguments of each call: there are {len(calls)}.")
        edited = self.action(decision)
        for index, (call, new) in enumerate(
            zip(calls, edited.tool_calls if edited else (), strict=True)
        ):
            if index not in decision.calls_to_review and new != call:
                raise InputError(f"The call to {call.name} is not under review: leave it as it is.")
            if index in decision.calls_to_review and (problem := tools.problem(new)):
                raise InputError(f"The edit is not valid: {problem}.")

    def agrees_with(self, decision: Decision) -> bool:
        return self.action(decision) == decision.action


class Item(Record):
    id: str
    """The decision's."""
    conversation_id: str | None
    status: Status
    """An "audit" did not wait: it is labelled after the fact."""
    source: str | None
    created: float
    deadline: float | None
    decision: Decision
    """Unmasked while it waits, since it is what would run."""
    messages: list[dict[str, Any]]
    """The user's first message, and the latest ones."""
    tools: list[dict[str, Any]]
    verdict: Verdict | None
    correct: bool | None
    reviewer: str | None
    decided: float | None

    @property
    def doubtful_argument(self) -> tuple[str, float] | None:
        values = (pair for call in self.decision.argument_confidence for pair in call.items())
        return min(values, key=lambda pair: pair[1], default=None)
