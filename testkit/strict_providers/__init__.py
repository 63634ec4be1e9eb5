"""Mock providers that enforce the rules which the real ones document.

Each plays a model that first calls the request's first tool twice, with other amounts in every
sample, and says "Done." once the conversation goes on. None of them uses the product's codecs.
"""

from testkit.strict_providers.anthropic import Claude
from testkit.strict_providers.base import DONE, app_for
from testkit.strict_providers.chat import Chat, DeepSeek, Gateway, Gemini, Mistral, OpenRouter
from testkit.strict_providers.responses import OpenAIReasoning

STRICT_PROVIDERS = [Gateway, Gemini, DeepSeek, OpenRouter, Mistral, OpenAIReasoning, Claude]

__all__ = [
    "DONE",
    "STRICT_PROVIDERS",
    "Chat",
    "Claude",
    "DeepSeek",
    "Gateway",
    "Gemini",
    "Mistral",
    "OpenAIReasoning",
    "OpenRouter",
    "app_for",
]
