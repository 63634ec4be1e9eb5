"""Conversations: reading them from other tools' traces, and masking them."""

from agentguard.traces.conversation import Conversation, Step
from agentguard.traces.patterns import personal_data
from agentguard.traces.redaction import Masker, Redactor

__all__ = ["Conversation", "Masker", "Redactor", "Step", "personal_data"]
