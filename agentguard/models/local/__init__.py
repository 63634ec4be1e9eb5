"""Models that run in this process, on transformers."""

from agentguard.models.local.model import LocalModel

__all__ = ["LocalModel"]
