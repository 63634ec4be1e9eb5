"""The providers' wire formats, with one two-way codec for each.

`chat` is OpenAI's Chat Completions, `responses` is OpenAI's Responses and `anthropic` is
Anthropic's Messages. Each module implements `Codec`. The back ends use a codec to talk to a
provider, `wrap` and the proxy use it to talk to a client, and the importers use it to read logs.
"""

from typing import cast

from agentguard.wire import anthropic, chat, responses
from agentguard.wire.codec import ChatRequest, Choice, Codec, TokenCounts

CODECS = {codec.NAME: cast(Codec, codec) for codec in (chat, responses, anthropic)}
"""The codecs by name."""

__all__ = [
    "CODECS",
    "ChatRequest",
    "Choice",
    "Codec",
    "TokenCounts",
    "anthropic",
    "chat",
    "responses",
]
