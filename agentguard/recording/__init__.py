"""Recording each decision as a span and in the store, without ever holding up the agent."""

from agentguard.recording.recorder import Recorder

__all__ = ["Recorder"]
