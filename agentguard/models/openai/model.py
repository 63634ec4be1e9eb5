"""Sampling from an OpenAI-compatible server."""

from __future__ import annotations

import copy
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, cast

from agentguard._internal.flow import Call, Flow
from agentguard.errors import InputError, ModelError
from agentguard.models import quirks
from agentguard.models.openai import chat, responses
from agentguard.models.openai.connection import Client, Connection
from agentguard.models.openai.wire import Api, Json
from agentguard.models.protocol import Capabilities, Draw, Piece, Request, Sample
from agentguard.models.remote import (
    RejectedParams,
    Reply,
    Warming,
    check_request,
    draw_concurrently,
    provider_tools_of,
)
from agentguard.models.remote.optional_params import MEMORY_SECONDS
from agentguard.models.remote.relay import Relay

logger = logging.getLogger("agentguard")

APIS = {"chat": cast(Api, chat), "responses": cast(Api, responses)}

_MAX_CHOICES = 128


@dataclass
class Native:
    reply: Json
    sent: list[Json] = field(default_factory=list)
    """The stream events that have reached the caller."""


class _Learned:
    """What a server's answers have shown about one model."""

    def __init__(self, provider: quirks.Provider) -> None:
        self.rejected = RejectedParams(provider.rejects)
        self._short_reply: int | None = None
        self._cap, self._cap_expiry = _MAX_CHOICES, 0.0

    @property
    def most_choices(self) -> int:
        if "n" in self.rejected:
            return 1
        return self._cap if time.monotonic() < self._cap_expiry else _MAX_CHOICES

    def note_choices(self, asked: int, given: int) -> None:
        """Take two equally short replies in a row for the server's limit on `n`."""
        if 0 < given < asked and given == self._short_reply:
            self._cap, self._cap_expiry = given, time.monotonic() + MEMORY_SECONDS
        if asked > 1:
            self._short_reply = given if given < asked else None


class OpenAIModel:
    """Pass `client` for Azure, proxies or your own time-outs, and `body` for further parameters.

    Set `raw_logprobs=False` if the server's log-probabilities follow the temperature.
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
        if api not in APIS:
            raise InputError(f'Unknown api {api!r}: use "chat" or "responses".')
        self.name = name
        self.capabilities = Capabilities(
            raw_logprobs=raw_logprobs, provider_tools=provider_tools_of(body or {})
        )
        self.connection = (
            Connection(client) if client else Connection.to(base_url, api_key, "OPENAI_API_KEY")
        )
        self.api = APIS[api]
        self._path = self.api.PATH
        self._body = body or {}
        self._is_callers_body = False
        self._options: Json = {}
        address = str(self.connection.client.base_url)
        self.serving = address, api, self._body
        self._provider = quirks.provider_at(address)
        self._learned = defaultdict[tuple[str, str, bool], _Learned](
            partial(_Learned, self._provider)
        )

    def given(self, api: Api, body: Json, path: str | None = None, **options: Any) -> OpenAIModel:
        """This model for one step, sending a caller's own request and not a translation of it."""
        model = copy.copy(self)
        model.name = self.name or str(body.get("model", ""))
        model.api, model._path, model._options = api, path or api.PATH, options
        model._body, model._is_callers_body = self._body | body, True
        tools = provider_tools_of(model._body)
        model.capabilities = replace(self.capabilities, provider_tools=tools)
        return model

    def forward(self) -> Call:
        """Send the caller's request exactly as it is."""
        body = self._body | {"model": self.name}
        return self.connection.call(self._path, body, options=self._options)

    def sample(self, request: Request) -> Flow[Draw]:
        body = self._request_body(request)
        # llama.cpp, for one, refuses log-probabilities only when a stream has tools.
        learned = self._learned[self.name, self.api.PATH, request.stream and "tools" in body]
        if request.logprobs:
            check_request(body)
        if self.capabilities.provider_tools == "write":
            if request.first or request.background:
                return Draw([])
            as_it_is = Warming(replace(request, unguarded=True), body.get, ("temperature",))
            return Draw((yield from self._send(request, body, as_it_is, {}, {})).samples)
        samples, missing = yield from self._round(request, body, learned, range(request.n))
        while missing:
            try:
                more, missing = yield from self._round(request, body, learned, missing)
            except Exception as error:
                logger.warning("Deciding on %d samples after %r", len(samples), error)
                break
            samples += more
        return Draw(samples[: request.n])

    def _round(
        self, request: Request, body: Json, learned: _Learned, indices: Sequence[int]
    ) -> Flow[tuple[list[Sample], list[int]]]:
        """Ask for these samples in as few requests as can be. Also returns those left out.

        A request that failed is not among them, since the SDK has already retried it.
        """
        size = learned.most_choices if self.api is APIS["chat"] else 1
        batches = [indices[start : start + size] for start in range(0, len(indices), size)]
        missing: list[int] = []

        def ask(number: int) -> Flow[Reply]:
            batch = batches[number]
            reply = yield from self._ask(request, body, learned, batch[0], len(batch))
            learned.note_choices(len(batch), len(reply.samples))
            if reply.samples:
                missing.extend(batch[len(reply.samples) :])
            return reply

        samples = yield from draw_concurrently(request, list(map(len, batches)), ask)
        return samples, sorted(missing)

    def _request_body(self, request: Request) -> Json:
        body = (
            dict(self._body)
            if self._is_callers_body
            else self.api.body_of(request.prompt) | self._body
        )
        for name in ("stream", "n", *(() if request.stream else ("stream_options",))):
            body.pop(name, None)
        return body | ({"model": self.name} if self.name else {})

    def _ask(
        self, request: Request, body: Json, learned: _Learned, index: int, n: int
    ) -> Flow[Reply]:
        limit = request.limit(next(filter(None, map(body.get, self.api.LIMIT_KEYS)), None))
        wishes = self.api.wishes(
            body, logprobs=request.logprobs, stream=request.stream, limit=limit
        )
        warming = Warming(request, body.get, self._provider.unknown_defaults)
        wishes |= warming.changes()
        if not self._is_callers_body and "temperature" not in body:
            wishes["temperature"] = request.decoding_temperature
        wishes["n"] = n if n > 1 else None
        takes_seed = self.api is APIS["chat"] or "seed" in body
        if takes_seed and not (request.unguarded and self._is_callers_body):
            wishes["seed"] = request.seed_of(index)
        send = partial(self._send, request, body, warming, wishes)
        return (yield from learned.rejected.trying(wishes, send))

    def _send(
        self, request: Request, body: Json, warming: Warming, wishes: Json, extras: Json
    ) -> Flow[Reply]:
        sent = body | extras | ({"stream": True} if request.stream else {})
        if wishes.get("max_tokens") and "max_tokens" not in extras:
            sent["max_completion_tokens"] = wishes["max_tokens"]  # Its name on reasoning models.
        added_logprobs = "logprobs" in extras or "include" in extras
        as_asked = self.api.without_logprobs if added_logprobs else dict
        meter, relay = request.meter, Relay[Json]()
        meter.add(requests=1)
        once = self.capabilities.provider_tools == "write"
        call = self.connection.call(self._path, sent, meter.deadline, self._options, once)
        if request.stream:

            def describe(event: Json) -> tuple[Piece, bool]:
                text, waits = self.api.describe(event)
                return Piece(text, as_asked(event)), waits

            events = yield from relay.read(call.blocking, call.awaitable, describe, meter)
            reply, is_whole = self.api.assemble(events)
            if not is_whole and not relay.timed_out:
                raise ModelError(f"The stream from {self.name} broke off before its end: retry.")
        else:
            reply, is_whole = (yield call), True
        samples = self.api.samples_of(reply)
        # A response lists the tools of a stored prompt, which the request did not show.
        if "prompt" in body and provider_tools_of({"tools": reply.get("tools")}) == "write":
            self.capabilities = replace(self.capabilities, provider_tools="write")
        usage = reply.get("usage") or {}
        meter.add(0, *(usage.get(key) or 0 for key in self.api.USAGE_KEYS))
        for sample in samples:
            choice = (sample.native.get("choices") or [{}])[0]
            if sent.get("temperature") != 1 and any(
                m in choice for m in quirks.TEMPERED_LOGPROBS_MARKS
            ):
                sample.tokens = ()
            sample.cold = warming.stayed_cold(extras)
            sample.native = Native(as_asked(sample.native), relay.sent)
            sample.streamed, sample.finished = relay.text, sample.finished and is_whole
        return Reply(reply.get("id"), samples)
