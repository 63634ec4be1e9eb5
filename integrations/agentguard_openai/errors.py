"""The error that a wrapped client raises for an escalation."""

import openai

from agentguard import Decision, GuardError


class EscalationError(GuardError, openai.OpenAIError):
    """A step needs a person, and there was nobody to ask. Its `decision` has the details."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(
            f"{decision.reason} Look at this error's `decision`, "
            "or pass on_escalate= or hold= to wrap()."
        )
        self.decision = decision
