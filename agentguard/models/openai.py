"""OpenAI-compatible servers, by Chat Completions or Responses."""

from __future__ import annotations

import os
from typing import Literal

import openai

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.models.remote.connection import Connection
from agentguard.models.remote.hosted import HostedModel
from agentguard.wire import CODECS

Client = openai.OpenAI | openai.AsyncOpenAI


class OpenAIModel(HostedModel):
    """A model at OpenAI, or at any server that speaks one of OpenAI's two formats.

    Args:
        name: The model's name at the server.
        base_url: The server's address. The default is OpenAI's.
        api_key: The default is the variable OPENAI_API_KEY.
        client: Your own sync or async client, for Azure, a proxy or a time-out.
        api: "chat" for Chat Completions, or "responses".
        body: Further parameters for every request, such as `{"reasoning_effort": "low"}`.
        raw_logprobs: Set this to False if the server's log-probabilities follow the temperature.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Client | None = None,
        api: Literal["chat", "responses"] = "chat",
        body: Json | None = None,
        raw_logprobs: bool = True,
    ) -> None:
        if api not in ("chat", "responses"):
            raise InputError(f'Unknown api {api!r}: use "chat" or "responses".')
        connection = connect(client, base_url, api_key, "OPENAI_API_KEY")
        super().__init__(name, connection, CODECS[api], body or {}, raw_logprobs)

    formats = ("chat", "responses")


def connect(
    client: Client | None, base_url: str | None, api_key: str | None, key_variable: str
) -> Connection:
    """Return a connection through the user's client, or else through new ones."""
    if client:
        return Connection(openai, client)
    key = api_key or os.environ.get(key_variable)
    if not key and not (base_url or os.environ.get("OPENAI_BASE_URL")):
        raise InputError(f"There is no API key: set {key_variable}, or pass base_url.")
    return Connection.to(openai, base_url, key or "unused")


# Until agentguard_openai reads these from agentguard.wire and agentguard.models.remote.hosted.
from agentguard.models.remote.hosted import Native  # noqa: E402

__all__ = ["Client", "Json", "Native", "OpenAIModel", "connect"]
