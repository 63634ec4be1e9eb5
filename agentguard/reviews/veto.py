"""Holding a reviewer's edit to the rules whose effect is "block".

Other rules only ask for a person's judgement, so a person's edit outranks them.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

from agentguard.errors import InputError
from agentguard.models import Prompt
from agentguard.reviews.verdicts import Verdict, resolve
from agentguard.risk import Case, Decision
from agentguard.risk.inspector import Situation
from agentguard.risk.rules import Rule, RuleSet

VETOED = "A rule blocks the reviewer's edit."
"""Why such an action did not run. The user may read this, so it leaves out the rule's message."""


@dataclass
class Veto:
    """A guard's rules, with the step at which an action was held."""

    rules: Sequence[Rule]
    prompt: Prompt
    situation: Situation

    def objection(self, decision: Decision, verdict: Verdict) -> str | None:
        """Return the message of a rule that blocks the edited action, or None if none does."""
        blocking = [rule for rule in self.rules if rule.effect == "block"]
        is_edit = any(part.type == "edit" for part in (verdict, *(verdict.calls or ())))
        if not (blocking and is_edit and (action := resolve(decision, verdict).runnable)):
            return None
        prompt, situation = self.prompt, self.situation
        messages, context = situation.history or prompt.messages, situation.context or {}
        case = Case(messages, prompt.tools, action, [], context, situation.now or time.time())
        return next((signal.message for signal in RuleSet(blocking).signals(case)), None)

    def check(self, decision: Decision, verdict: Verdict) -> None:
        """Raise an error if a rule blocks the edited action, so that its author can correct it."""
        if message := self.objection(decision, verdict):
            raise InputError(f"The edit is not valid, because a rule blocks it: {message}")
