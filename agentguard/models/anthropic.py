"""Claude, by Anthropic's Messages API."""

from __future__ import annotations

import os
from typing import Any

import anthropic

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.models.protocol import Request
from agentguard.models.remote.connection import Connection
from agentguard.models.remote.hosted import HostedModel
from agentguard.wire import CODECS
from agentguard.wire.anthropic import CACHED, cached_blocks


class AnthropicModel(HostedModel):
    """A model behind Anthropic's Messages API. It has no log-probabilities, so the guard votes.

    Args:
        name: The model's name, such as "claude-sonnet-4-5".
        base_url: The server's address, without /v1. The default is Anthropic's.
        api_key: The default is the variable ANTHROPIC_API_KEY.
        client: Your own sync or async client, for Bedrock, Vertex or a time-out.
        body: Further parameters for every request, such as `{"thinking": {"type": "adaptive"}}`.
    """

    formats = ("anthropic",)

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        body: Json | None = None,
    ) -> None:
        if client:
            connection = Connection(anthropic, client)
        elif (
            api_key or os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("ANTHROPIC_AUTH_TOKEN")
        ):
            connection = Connection.to(anthropic, base_url, api_key)
        elif base_url or os.environ.get("ANTHROPIC_BASE_URL"):
            connection = Connection.to(anthropic, base_url, "unused")
        else:
            raise InputError("There is no API key: set ANTHROPIC_API_KEY, or pass base_url.")
        super().__init__(name, connection, CODECS["anthropic"], body or {}, raw_logprobs=False)

    def _defaults(self, request: Request) -> Json:
        """Turn on prompt caching for a request with tools, since votes and later steps reuse it.

        The temperature stays at the API's default, the only one that thinking allows.
        """
        return CACHED if request.prompt.tools else {}

    def _cache_marks(self, request: Request, body: Json) -> Json:
        is_worth_it = request.repeats_system and body.get("system")
        return {"system": cached_blocks(body["system"])} if is_worth_it else {}
