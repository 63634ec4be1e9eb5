"""Sampling from an agent framework's own async model, with one request for each sample."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from agentguard._internal.flow import Flow, awaited
from agentguard.messages import Json, Message
from agentguard.models.protocol import Capabilities, Draw, Request, Sample
from agentguard.models.quirks import provider_at
from agentguard.models.remote.fanout import Reply, draw_concurrently
from agentguard.models.remote.hidden_stream import with_hidden_stream
from agentguard.models.remote.optional_params import RejectedParams
from agentguard.models.remote.provider_tools import check_request, provider_tools_of
from agentguard.models.remote.temperature import Warming

Send = Callable[[Any, Sequence[Message], bool, Json], Awaitable[Reply]]
"""Sends one request. It gets the framework's model to use, text messages, whether those follow the
agent's own request or stand alone, and the settings to change. The reply's one sample must have
`billed` set."""


@dataclass
class FrameworkModel:
    """One request of an agent to its model, as a back end. Create it on the agent's event loop.

    Attributes:
        model: The framework's own model object.
        name: The model's name.
        address: The provider's base URL, or "" if it is unknown.
        settings: The agent's value, or None, of each sampling setting that the framework has.
        send: Sends one request through the framework.
        copy_thinking: Gives one of the framework's responses, the second argument, the signed
            thinking of another in place of its own. It leaves unsigned thinking alone.
        body: The request's "tools" and "prompt", which say what the provider would run itself.
        rejected: The parameters that each model rejects. Pass the same dict for every request.
    """

    model: Any
    name: str
    address: str
    settings: Mapping[str, Any]
    send: Send
    copy_thinking: Callable[[Any, Any], None]
    body: Json
    rejected: dict[tuple[str, str], RejectedParams]
    _notes: tuple[Message, ...] | None = ()
    """What retries have added to the agent's request. None if that request is not to be sent."""
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)

    def __post_init__(self) -> None:
        self.capabilities = Capabilities(
            provider_tools=provider_tools_of(self.body), early_votes=True
        )

    def with_note(self, note: str) -> FrameworkModel:
        """Return this model with one more user message at the end of the agent's request."""
        if self._notes is None:
            return self
        return replace(self, _notes=(*self._notes, {"role": "user", "content": note}))

    def without_request(self) -> FrameworkModel:
        """Return a copy without the agent's messages, tools and settings."""
        return replace(self, settings=dict.fromkeys(self.settings), body={}, _notes=None)

    def hide_retry(self, first: Sample, samples: Sequence[Sample]) -> None:
        """Give a retry's samples the thinking of the step's first, as `HostedModel` explains."""
        for sample in samples:
            self.copy_thinking(first.native, sample.native)

    def sample(self, request: Request) -> Flow[Draw]:
        """Draw the samples side by side."""
        check_request(self.body)
        if self.capabilities.provider_tools != "write":
            ask = partial(self._ask, request)
            return Draw((yield from draw_concurrently(request, [1] * request.n, ask)))
        if request.first or request.background:
            return Draw([])
        as_it_is = Warming(replace(request, unguarded=True), self.settings.get, ("temperature",))
        return Draw((yield from self._send(request, as_it_is, {})).samples)

    def _ask(self, request: Request, index: int) -> Flow[Reply]:
        own = self.settings
        unknown = [name for name in provider_at(self.address).unknown_defaults if name in own]
        warming = Warming(request, own.get, unknown)
        optional = warming.changes() | {"max_tokens": request.limit(own.get("max_tokens"))}
        if own.get("seed") is not None and not request.unguarded:
            optional["seed"] = request.seed_of(index)
        send = partial(self._send, request, warming)
        new = RejectedParams(provider_at(self.address).rejects)
        rejected = self.rejected.setdefault((self.address, self.name), new)
        return (yield from rejected.trying(optional, send))

    def _send(self, request: Request, warming: Warming, changes: Json) -> Flow[Reply]:
        messages = request.prompt.messages if self._notes is None else self._notes
        request.meter.add(requests=1)
        model = with_hidden_stream(self.model, request)
        send = partial(self.send, model, messages, self._notes is not None, changes)
        reply: Reply = yield awaited(send, self._loop)
        sample: Sample = reply.samples[0]
        assert sample.billed
        request.meter.add_reply(*sample.billed)
        sample.cold = warming.stayed_cold(changes)
        return reply
