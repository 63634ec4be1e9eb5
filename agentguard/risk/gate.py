"""When a step needs a person, and the sentence that says why."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from agentguard.messages import Action
from agentguard.models.protocol import LEAST_VOTING_TEMPERATURE
from agentguard.risk.decision import Decision
from agentguard.selection import Proposal

Override = Literal["always", "never"] | float


@dataclass(frozen=True)
class Rules:
    threshold: float
    read_only: Collection[str]
    overrides: Mapping[str, Override]
    guard_replies: bool
    predicate: Callable[[Decision], bool | str | None] | None
    exempt_replies: bool
    """Whether replies escape the predicate too."""

    @property
    def may_hold_replies(self) -> bool:
        return self.guard_replies or bool(self.predicate and not self.exempt_replies)

    def bars(self, proposal: Proposal) -> list[float | None]:
        """The confidence that each call, or else the text, must reach. None is unguarded."""
        if proposal.action.tool_calls:
            return [self._bar(call.name) for call in proposal.action.tool_calls]
        return [None if proposal.is_reply and not self.guard_replies else self.threshold]

    def guards(self, proposal: Proposal) -> bool:
        """Whether the action is worth more samples."""
        broken_call = bool(proposal.problem and proposal.action.tool_calls)
        return broken_call or any(bar is not None for bar in self.bars(proposal))

    def falls_short(self, proposal: Proposal, confidence: float | None) -> list[int]:
        bars = enumerate(self.bars(proposal))
        return [index for index, bar in bars if bar and _is_below(confidence or 0, bar)]

    def apply(
        self,
        decision: Decision,
        chosen: Proposal,
        *,
        contradicted: bool,
        only_wording: Callable[[], tuple[str, str] | None],
    ) -> None:
        """Fill in whether the decision escalates, why, and which calls wait."""
        calls = chosen.action.tool_calls
        waiting = list(range(len(calls)))
        decision.guarded = self.guards(chosen)
        own = [i for i in self.writes(chosen.action) if calls[i].name in self.overrides]
        decision.pinned = True
        if chosen.problem and self.guards(chosen):
            reason = f"The action is not valid: {chosen.problem}."
        elif contradicted:
            reason = "The other samples prefer another action than the streamed text led up to."
        elif verdict := self._ask_predicate(decision, chosen):
            reason = verdict if isinstance(verdict, str) else "Your escalate_if rule matched."
        elif short := self.falls_short(chosen, decision.confidence):
            reason = self._shortfall(decision, chosen, only_wording)
            waiting = short if calls else []
            decision.pinned = not set(own).isdisjoint(short)
        else:
            decision.pinned = bool(own) and own == self.writes(chosen.action)
            decision.reason = self._clearance(decision, chosen)
            return
        decision.escalate, decision.reason, decision.calls_to_review = True, reason, waiting

    def writes(self, action: Action) -> list[int]:
        """Which of its calls are guarded."""
        return [i for i, call in enumerate(action.tool_calls) if self._bar(call.name) is not None]

    def _ask_predicate(self, decision: Decision, chosen: Proposal) -> bool | str | None:
        if self.predicate is None or (chosen.is_reply and self.exempt_replies):
            return None
        return self.predicate(decision)

    def _bar(self, tool: str) -> float | None:
        override = self.overrides.get(tool)
        if override is None:
            return None if tool in self.read_only else self.threshold
        if isinstance(override, str):
            return math.inf if override == "always" else None
        return override

    def _shortfall(
        self,
        decision: Decision,
        chosen: Proposal,
        only_wording: Callable[[], tuple[str, str] | None],
    ) -> str:
        bars, calls = self.bars(chosen), chosen.action.tool_calls
        if math.inf in bars:
            return f"Calls to {calls[bars.index(math.inf)].name} always need approval."
        if decision.confidence is None:
            return (
                "There is no evidence of how sure the model is: that takes log-probabilities, "
                f"or several samples at a temperature of {LEAST_VOTING_TEMPERATURE} or more."
            )
        bar = max(filter(None, bars))
        below = f"Confidence {_beside(decision.confidence, bar)} is below {bar:g}"
        if wording := only_wording():
            tool, argument = wording
            return (
                f"{below} only over the wording of {argument!r}; if that is free text, "
                f"set prose={{{tool!r}: [{argument!r}]}}."
            )
        values = [(p, name) for call in decision.argument_confidence for name, p in call.items()]
        least, name = min(values, default=(1.0, ""))
        # An argument is to blame only if it accounts for a fair part of the doubt.
        if 1 - least > (1 - decision.confidence) / 2:
            return f"{below}, and the least sure argument is {name!r} ({least:.2f})."
        return f"{below}."

    def _clearance(self, decision: Decision, chosen: Proposal) -> str:
        if not self.guards(chosen):
            return "Replies are not guarded." if chosen.is_reply else "The call is not guarded."
        bar = max(filter(None, self.bars(chosen)), default=0)
        if not bar:
            return "The threshold is 0."
        return f"Confidence {_beside(decision.confidence or 0, bar)} is at least {bar:g}."


def _is_below(confidence: float, bar: float) -> bool:
    return confidence < bar - 1e-9  # Summed probabilities are not exact.


def _beside(confidence: float, bar: float) -> str:
    """With as many digits as it takes to show on which side of the bar it is."""
    is_short = _is_below(confidence, bar)
    digits = next((n for n in range(2, 9) if (round(confidence, n) < bar) == is_short), 9)
    return f"{confidence:.{digits}f}"
