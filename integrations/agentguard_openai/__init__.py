"""agentguard for the OpenAI SDK, and as a proxy for any other client."""

from agentguard_openai.client import EscalationError, decision_of, wrap

__all__ = ["EscalationError", "decision_of", "wrap"]
