"""vLLM, as a server or in this process, driven by token ids."""

from agentguard.models.vllm.model import VllmModel

__all__ = ["VllmModel"]
