"""Sampling from a provider's API, in any wire format."""

from __future__ import annotations

import copy
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from agentguard._internal.flow import Call, Flow
from agentguard.errors import InputError, ModelError
from agentguard.messages import Json
from agentguard.models import quirks
from agentguard.models.protocol import Capabilities, Draw, Piece, Request, Sample
from agentguard.models.remote.connection import Connection, Receipt
from agentguard.models.remote.fanout import Reply, draw_concurrently
from agentguard.models.remote.hidden_stream import with_hidden_stream
from agentguard.models.remote.logprobs import sample_from
from agentguard.models.remote.optional_params import Learned
from agentguard.models.remote.provider_tools import check_request, provider_tools_of
from agentguard.models.remote.relay import Relay
from agentguard.models.remote.role_order import with_fillers
from agentguard.models.remote.temperature import Warming
from agentguard.wire import ChatRequest, Choice, Codec, anthropic
from agentguard.wire.codec import NATIVE_KEYS

logger = logging.getLogger("agentguard")

_MAX_MODELS = 1024


@dataclass
class Native:
    """A sample as the provider sent it."""

    reply: Json
    headers: Mapping[str, str] = field(default_factory=dict)
    step_usage: Json = field(default_factory=dict)
    """The provider's `usage`, added up over every request of the sample's step."""


class HostedModel:
    """What `OpenAIModel` and `AnthropicModel` share.

    The model translates each prompt with its codec. A copy made by `given` sends a caller's own
    request instead.
    """

    formats: tuple[str, ...] = ()
    """The names of the codecs that the provider understands."""

    def __init__(
        self, name: str, connection: Connection, codec: Codec, body: Json, raw_logprobs: bool
    ) -> None:
        self.name, self.connection, self.codec = name, connection, codec
        self.capabilities = Capabilities(
            raw_logprobs=raw_logprobs, provider_tools=provider_tools_of(body), early_votes=True
        )
        self._path, self._body, self._is_callers_body = codec.PATH, body, False
        self._options: Json = {}
        self.first_receipt = Receipt()
        """On a copy made by `given`, the receipt of the step's first response."""
        self._learn_afresh(body)

    def _learn_afresh(self, body: Json) -> None:
        address = str(self.connection.client.base_url)
        self.serving = address, self.codec.NAME, body
        self._provider = quirks.provider_at(address)
        self._learned = defaultdict[tuple[str, str, bool], Learned](
            partial(Learned, self._provider)
        )

    def given(self, codec: Codec, body: Json, path: str | None = None, **options: Any) -> Self:
        """Return this model for one step, in which it sends a caller's own body.

        `path` and `options` go to the SDK. A model without a name takes the one in the body.
        """
        model = self.named_in(body)
        model.first_receipt = Receipt()
        model.codec, model._path, model._options = codec, path or codec.PATH, options
        model._body, model._is_callers_body = self._body | body, True
        model.capabilities = replace(
            self.capabilities, provider_tools=provider_tools_of(model._body)
        )
        return model

    def named_in(self, body: Json) -> Self:
        """Return a copy of this model. If it has no name, the copy takes the one in the body."""
        model = copy.copy(self)
        model.name = self.name or str(body.get("model", ""))
        return model

    def with_client(self, client: Any) -> Self:
        """Return a copy that uses `client`. At the same URL, the two share the learned quirks."""
        model = copy.copy(self)
        model.connection = Connection(self.connection.sdk, client)
        if client.base_url != self.connection.client.base_url:
            model._learn_afresh(self.serving[2])
        return model

    def with_retries(self, max_retries: int) -> Self:
        """Return a copy whose SDK sends a failed request again at most this many times."""
        model = copy.copy(self)
        model._options = self._options | {"max_retries": max_retries}
        return model

    def hide_retry(self, first: Sample, samples: Sequence[Sample]) -> None:
        """Give a retry's samples the thinking of the step's first sample.

        Claude signs its thinking together with the messages before it. A retry's messages end in
        a note that the agent's history will lack, so its own thinking would be rejected later.
        """
        for sample in samples if self.codec.NAME == "anthropic" else ():
            reply = sample.native.reply
            blocks = anthropic.with_thinking_of(first.native.reply["content"], reply["content"])
            sample.native.reply = reply | {"content": blocks}
            if sample.action and not self._is_callers_body:
                sample.action.provider_fields[NATIVE_KEYS["anthropic"]] = blocks

    def with_note(self, note: str) -> Self:
        """Return this model with one more user message at the end of the caller's body."""
        if not self._is_callers_body:
            return self
        model, key = copy.copy(self), "input" if self.codec.NAME == "responses" else "messages"
        given = self._body.get(key) or []
        given = [{"role": "user", "content": given}] if isinstance(given, str) else given
        model._body = self._body | {key: [*given, {"role": "user", "content": note}]}
        return model

    def without_request(self) -> Self:
        """Return a copy without the caller's body or any tools, for asking other questions."""
        model = copy.copy(self)
        model._body = {key: value for key, value in self.serving[2].items() if "tool" not in key}
        model._is_callers_body = False
        model.capabilities = replace(
            self.capabilities, provider_tools=provider_tools_of(model._body)
        )
        return model

    def forward(self) -> Call:
        """Return a call that sends the caller's body exactly as it is."""
        body = self._body | ({"model": self.name} if self.name else {})
        return self.connection.call(
            self._path, body, options=self._options, receipt=self.first_receipt
        )

    def sample(self, request: Request) -> Flow[Draw]:
        """Draw the samples in as few requests as the server allows."""
        body = self._request_body(request)
        if request.logprobs:
            check_request(body)
        if self.capabilities.provider_tools == "write":
            if request.first or request.background:
                return Draw([])
            as_it_is = Warming(replace(request, unguarded=True), body.get, ("temperature",))
            return Draw((yield from self._send(request, body, as_it_is, None, {})).samples)
        if len(self._learned) > _MAX_MODELS:  # A proxy's clients can name any model.
            self._learned.clear()
        # Learn separately for streams with tools: llama.cpp rejects log-probabilities only there.
        learned = self._learned[self.name, self.codec.NAME, request.stream and "tools" in body]
        samples, missing = yield from self._round(request, body, learned, range(request.n))
        while missing:
            try:
                more, missing = yield from self._round(request, body, learned, missing)
            except Exception as error:
                logger.warning("Deciding on %d samples after %r", len(samples), error)
                break
            samples += more
        return Draw(samples[: request.n])

    def _defaults(self, request: Request) -> Json:
        """Return the optional parameters for a body that the guard wrote itself."""
        return {"temperature": request.decoding_temperature}

    def _cache_marks(self, request: Request, body: Json) -> Json:
        """Return the parts of a body again, marked for a provider that caches only on request."""
        return {}

    def _request_body(self, request: Request) -> Json:
        body, prompt = dict(self._body), request.prompt
        if not self._is_callers_body:
            if not self.name:
                raise InputError("This model takes its name from each request: name a model.")
            asked = ChatRequest(
                prompt.messages, prompt.tools.definitions, prompt.tool_choice, prompt.stop
            )
            body = self.codec.write_request(asked) | body
        if self.codec.NAME == "chat":
            body["messages"] = with_fillers(self.name, body["messages"])
        for name in ("stream", "n", *(() if request.stream else ("stream_options",))):
            body.pop(name, None)
        return body | ({"model": self.name} if self.name else {})

    def _round(
        self, request: Request, body: Json, learned: Learned, indices: Sequence[int]
    ) -> Flow[tuple[list[Sample], list[int]]]:
        """Ask for these samples. Return them, and the indices that a short reply left out.

        A request that failed is not asked again, since the SDK has already retried it.
        """
        size = learned.most_choices if self.codec.NAME == "chat" else 1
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

    def _ask(
        self, request: Request, body: Json, learned: Learned, index: int, n: int
    ) -> Flow[Reply]:
        limit = request.limit(next(filter(None, map(body.get, self.codec.LIMIT_KEYS)), None))
        optional = self.codec.optional_params(
            body, logprobs=request.logprobs, stream=request.stream, limit=limit
        )
        unknown = self._provider.unknown_defaults
        # Claude rejects a temperature together with top_p, wherever it is served.
        warming = Warming(
            request, body.get, unknown[:1] if self.codec.NAME == "anthropic" else unknown
        )
        optional |= warming.changes() | {"n": n if n > 1 else None}
        if not self._is_callers_body:
            optional |= {k: v for k, v in self._defaults(request).items() if k not in body}
            optional |= self._cache_marks(request, body)
        takes_seed = self.codec.NAME == "chat" or "seed" in body
        if takes_seed and not (request.unguarded and self._is_callers_body):
            optional["seed"] = request.seed_of(index)
        chat_limit = optional.get("max_tokens") if self.codec.NAME == "chat" else None
        send = partial(self._send, request, body, warming, chat_limit)
        return (yield from learned.rejected.trying(optional, send))

    def _send(
        self, request: Request, body: Json, warming: Warming, chat_limit: int | None, extras: Json
    ) -> Flow[Reply]:
        codec, meter, relay = self.codec, request.meter, Relay[Json]()
        receipt = self.first_receipt if request.stream and self._is_callers_body else Receipt()
        sent = body | extras | ({"stream": True} if request.stream else {})
        if chat_limit and "max_tokens" not in extras:
            sent["max_completion_tokens"] = chat_limit  # Its name on reasoning models.
        as_asked = codec.without_logprobs if extras.keys() & {"logprobs", "include"} else dict
        once = self.capabilities.provider_tools == "write"
        meter.add(requests=1)
        call = self.connection.call(
            self._path,
            sent,
            meter.deadline,
            self._options,
            once=once,
            receipt=receipt,
            adapt=partial(with_hidden_stream, request=request),
        )
        if request.stream:

            def describe(event: Json) -> tuple[Piece, bool]:
                for tool in codec.tools_named(event):
                    request.report_call(tool)
                text, waits = codec.describe(event)
                return Piece(text, as_asked(event)), waits

            events = yield from relay.read(call.blocking, call.awaitable, describe, meter)
            reply, is_whole = codec.assemble(events)
            # Some chat servers give no finish_reason, and end the stream with [DONE] alone.
            is_whole |= codec.NAME == "chat" and receipt.stream_ended and not relay.timed_out
            if not is_whole and not relay.timed_out:
                raise ModelError(f"The stream from {self.name} broke off before its end: retry.")
        else:
            reply, is_whole = (yield call), True
        choices = codec.read_reply(reply)
        usage = reply.get("usage") or {}
        meter.add_reply(codec.read_usage(usage), usage, len(choices))
        # A response lists the tools of a stored prompt, which the request did not show.
        if "prompt" in body and provider_tools_of({"tools": reply.get("tools")}) == "write":
            self.capabilities = replace(self.capabilities, provider_tools="write")
        samples = list(map(self.sample_of, choices))
        for sample, choice in zip(samples, choices, strict=True):
            fields = (choice.reply.get("choices") or [{}])[0]
            if sent.get("temperature") != 1 and fields.keys() & quirks.TEMPERED_LOGPROBS_MARKS:
                sample.tokens = ()
            sample.cold = warming.stayed_cold(extras)
            sample.native = Native(as_asked(choice.reply), receipt.headers, meter.provider_usage)
            sample.streamed, sample.finished = relay.text, sample.finished and is_whole
        return Reply(reply.get("id"), samples)

    def sample_of(self, choice: Choice) -> Sample:
        """Return one answer of the provider as a sample."""
        # Drop the provider's fields if the caller sent the body: that caller gets the whole reply.
        action = choice.action.without_provider_fields() if self._is_callers_body else choice.action
        sample = sample_from(
            action,
            choice.logprobs,
            finished=choice.finished,
            thought=choice.thought,
            native=Native(choice.reply),
        )
        sample.refused = choice.refused and not action.tool_calls
        return sample
