"""OpenAI-compatible servers, by Chat Completions or Responses."""

from agentguard.models.openai.model import APIS, Native, OpenAIModel
from agentguard.models.openai.wire import Api, Json

__all__ = ["APIS", "Api", "Json", "Native", "OpenAIModel"]
