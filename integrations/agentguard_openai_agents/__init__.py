"""agentguard for the OpenAI Agents SDK."""

from agentguard.errors import needs_extra

with needs_extra("openai-agents", __name__):
    from agentguard_openai_agents.runner import GuardedRunner, ReviewWorker

__all__ = ["GuardedRunner", "ReviewWorker"]
