"""agentguard for the OpenAI and Anthropic SDKs, and as a proxy for any other client."""

from agentguard_openai.client import decision_of, wrap
from agentguard_openai.errors import EscalationError

__all__ = ["EscalationError", "decision_of", "wrap"]
