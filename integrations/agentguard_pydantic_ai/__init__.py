"""agentguard for Pydantic AI."""

from agentguard.errors import needs_extra

with needs_extra("pydantic-ai", __name__):
    from agentguard_pydantic_ai.capability import GuardCapability, ReviewWorker

__all__ = ["GuardCapability", "ReviewWorker"]
