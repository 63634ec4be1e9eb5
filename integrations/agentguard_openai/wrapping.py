"""What a wrapped client keeps, whichever SDK it belongs to."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import httpx2
from pydantic_core import from_json

from agentguard import Guard
from agentguard.integration import Handler
from agentguard.models.remote.hosted import HostedModel
from agentguard.wire import Codec
from agentguard_openai.exchange import CONTEXT_HEADER, CONVERSATION_HEADER, Exchange


@dataclass(frozen=True)
class Wrapping:
    """A guard around the user's plain client. `own_model` samples through that client."""

    guard: Guard
    on_escalate: Handler | None
    own_model: HostedModel

    @property
    def client(self) -> Any:
        """The plain client."""
        return self.own_model.connection.client

    @property
    def observes(self) -> bool:
        """Whether the guard only observes, and so must refuse nothing."""
        return self.guard.config.gate.mode == "observe"

    def for_client(self, client: Any) -> Wrapping:
        """Return this wrapping for a copy of its client."""
        return replace(self, own_model=self.own_model.with_client(client))

    def omitted(self, omit: object) -> dict[str, Any]:
        """Return request headers that keep the guard's own headers from the provider.

        `omit` is the SDK's marker for leaving a header out.
        """
        ours = (CONVERSATION_HEADER, CONTEXT_HEADER)
        spellings = (name for name in self.client.default_headers if name.lower() in ours)
        return dict.fromkeys((*ours, *spellings), omit)

    def exchange(self, codec: Codec, request: httpx2.Request, upstream: dict[str, Any]) -> Exchange:
        """Return the exchange for a request. `upstream` says how the plain client sends it on."""
        backend = self.guard.backend
        return Exchange(
            self.guard,
            backend or self.own_model,
            codec,
            from_json(request.content),
            request.headers,
            self.on_escalate,
            raises=True,
            # If the guard has its own model, do not send it the caller's address and API key.
            upstream={} if backend else upstream,
        )
