"""One guarded request in a provider's wire format. The wrapped client and the proxy both use it."""

from __future__ import annotations

import json
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from agentguard import Action, Decision, Guard, InputError, Usage
from agentguard.integration import (
    Emit,
    Flow,
    Handler,
    Resolution,
    Situation,
    StepResult,
    not_run,
    relabelled,
    resolve,
)
from agentguard.messages import Json
from agentguard.models import Meter, Model, Piece, Prompt, Sample
from agentguard.models.remote import provider_tools_of
from agentguard.models.remote.hosted import HostedModel, Native
from agentguard.models.remote.relay import Relay
from agentguard.wire import CODECS, Codec, TokenCounts, responses
from agentguard.wire.codec import summed
from agentguard_openai.errors import EscalationError
from agentguard_openai.notices import with_notes, with_notice
from agentguard_openai.stored_responses import STORED

CONVERSATION_HEADER = "x-agentguard-conversation"
CONTEXT_HEADER = "x-agentguard-context"

_KEY_HEADERS = ("authorization", "api-key", "x-api-key")
_USER_FIELDS = ("user", "safety_identifier", "metadata")
_FEATURE_HEADERS = ("anthropic-version", "anthropic-beta")


@dataclass
class Exchange:
    """A request on its way through the guard.

    Attributes:
        headers: The request's headers, with lower-case names.
        handler: The application's own reviewer, if it has one.
        raises: Whether an escalation that nobody can review raises an error, or is only withheld.
        upstream: The address and options with which a hosted back end sends the request on.
    """

    guard: Guard
    model: Model
    codec: Codec
    body: Json
    headers: Mapping[str, str]
    handler: Handler | None = None
    raises: bool = False
    upstream: dict[str, Any] = field(default_factory=dict)
    _sent: list[Json] = field(default_factory=list)
    _given: HostedModel | None = None
    _answer_headers: Mapping[str, str] | None = None

    @property
    def streams(self) -> bool:
        """Whether the caller asked for server-sent events."""
        return bool(self.body.get("stream"))

    @property
    def provider_headers(self) -> Mapping[str, str]:
        """The headers, such as the request id, of the response that the answer came from."""
        return self._answer_headers or (self._given.first_receipt.headers if self._given else {})

    @property
    def _hosted(self) -> HostedModel | None:
        """The model, if it is hosted and accepts this request's wire format. Otherwise None."""
        model = self.model
        return (
            model if isinstance(model, HostedModel) and self.codec.NAME in model.formats else None
        )

    def answer(self) -> Flow[None]:
        """Emit the answer's bytes: one JSON document, or server-sent events."""
        self.guard = self.guard.snapshot()
        if self.guard.config.gate.mode == "observe" and self._hosted:
            yield from self._observe(self._give(self._hosted))
            return
        prompt, situation = self._read()
        # `previous_response_id` may be all that tells two requests apart, so the whole body counts.
        asked = {name: value for name, value in self.body.items() if not name.startswith("stream")}
        review = self.guard.request_review(
            prompt, asked, self._caller(prompt), self.handler, not self.raises, situation
        )
        if waiting := (yield from review.rejoin()):
            decision, blank = waiting
            result = StepResult(decision, [Sample("") for _ in decision.candidates])
        else:
            if notes := (yield from review.notes()):
                self.body = with_notes(self.body, notes)
                prompt.messages = with_notes(prompt.messages, notes)
            guard, model = self._for_this_request()
            blank = self.codec.blank_reply(model.name)
            situation.held_calls = review.held_calls
            step = guard.step(prompt, model, situation, stream=self.streams)
            result = yield from relabelled(step, lambda p: self._encode(self._events(p, blank)))
        resolution = None
        if self.guard.holds(result.decision):
            settled = review.settle(result.decision, self._native_reply(result.samples[0], blank))
            resolution = (yield from settled) or self._unreviewed(result.decision)
        reply = self._reply(prompt, result, resolution, blank, rejoined=bool(waiting))
        if self.streams:
            rest = list(self.codec.rest_of_stream(reply, self._sent, self.body))
            yield Emit(self._encode(rest) + self.codec.STREAM_END)
        else:
            yield Emit(_to_json(reply))

    def count_tokens(self) -> Flow[Json]:
        """Return the provider's count of an Anthropic request's tokens. No model runs for that."""
        if not self._hosted:
            raise InputError("Counting tokens needs an anthropic: model behind the proxy.")
        count: Json = yield self._give(self._hosted, f"{self.codec.PATH}/count_tokens").forward()
        return count

    def _observe(self, model: HostedModel) -> Flow[None]:
        """Forward the request and its answer unchanged, and give the step to the observer.

        If observing fails, the step goes unrecorded, but the caller still gets the answer.
        """
        call, codec = model.forward(), self.codec
        if self.streams:
            reading = Relay[Json](holds=False).read(
                call.blocking, call.awaitable, lambda event: (Piece("", event), False), Meter()
            )
            events = yield from relabelled(reading, lambda piece: self._encode([piece.native]))
        else:
            reply = yield call
        try:
            choice = codec.read_reply(codec.assemble(events)[0] if self.streams else reply)[0]
            prompt, situation = self._read()
            self._keep(prompt, choice.reply, choice.action)
            taken, usage = model.sample_of(choice), choice.reply.get("usage") or {}
            taken.billed = codec.read_usage(usage), usage
            self.guard.observe(prompt, model, taken, situation)
        except Exception as error:
            self.guard.observer.lose(repr(error))
        yield Emit(codec.STREAM_END if self.streams else _to_json(reply))

    def _read(self) -> tuple[Prompt, Situation]:
        try:
            asked = self.codec.read_request(self.body)
            prompt = Prompt.checked(
                asked.messages, asked.tools, tool_choice=asked.tool_choice, stop=asked.stop
            )
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"The request is not in its API's format ({error!r}).") from error
        prompt.conversation_id = self.headers.get(CONVERSATION_HEADER)
        # Let a text reply stream at once. By default the guard never withholds one, so there is no
        # reason to delay it.
        situation = Situation(self._context(), plain_replies=self.streams)
        if previous := self.body.get("previous_response_id"):
            whole = STORED.continued(str(previous), prompt.messages)
            prompt.messages = whole or prompt.messages
            situation.history_is_partial = not STORED.is_whole(str(previous))
        return prompt, situation

    def _context(self) -> Json | None:
        try:
            context = json.loads(self.headers.get(CONTEXT_HEADER, "{}"))
        except (ValueError, RecursionError):
            context = None
        if not isinstance(context, dict):
            raise InputError(f"The header {CONTEXT_HEADER} must hold a JSON object.")
        return context

    def _caller(self, prompt: Prompt) -> list[Any]:
        """Return whatever tells this request's sender from others who use the same words."""
        keys, users = map(self.headers.get, _KEY_HEADERS), map(self.body.get, _USER_FIELDS)
        lacks_user = all(message["role"] != "user" for message in prompt.messages)
        unseen = self.body.get("previous_response_id") if lacks_user else None
        return [*keys, *users, unseen]

    def _for_this_request(self) -> tuple[Guard, Model]:
        guard, model, body = self.guard, self.model, self.body
        if self._hosted:
            return guard, self._give(self._hosted)
        if isinstance(model, HostedModel):
            if provider_tools_of(body) != "none":
                raise InputError("The request has tools that only its own provider can run.")
            model = model.named_in(body)
        if (wanted := self.codec.output_format(body)) != "text":
            raise InputError(f"{wanted} needs a model behind the guard that speaks this API.")
        sampling = guard.config.sampling
        limits = [sampling.max_tokens, *map(body.get, self.codec.LIMIT_KEYS)]
        limit = min(filter(None, limits), default=None)
        return guard.replace(max_tokens=limit, seed=body.get("seed", sampling.seed)), model

    def _give(self, model: HostedModel, path: str | None = None) -> HostedModel:
        features = {name: self.headers[name] for name in _FEATURE_HEADERS if name in self.headers}
        upstream = self.upstream or {"path": path, "headers": features}
        self._given = model.given(self.codec, self.body, **upstream)
        return self._given

    def _native_reply(self, sample: Sample, blank: Json) -> Json:
        return sample.native.reply if self._hosted and isinstance(sample.native, Native) else blank

    def _unreviewed(self, decision: Decision) -> Resolution:
        if self.raises:
            raise EscalationError(decision)
        return resolve(decision, not_run(decision.public_reason))

    def _reply(
        self,
        prompt: Prompt,
        result: StepResult,
        resolution: Resolution | None,
        blank: Json,
        rejoined: bool,
    ) -> Json:
        decision, index = result.decision, resolution.candidate if resolution else 0
        streamed = result.streamed.streamed if result.streamed else ""
        action = with_notice(resolution, decision.id) if resolution else decision.action
        if streamed and not action.content.startswith(streamed):
            # What has streamed stays, and the new words follow it.
            rest = action.content.removeprefix(streamed.strip()).strip()
            text = f"{streamed}\n\n{rest}" if rest else streamed
            action = action.model_copy(update={"text": text, "source": None})
        sample = result.streamed or result.samples[index]
        reply = self._native_reply(sample, blank)
        # A rejoined request has only the first candidate's reply.
        is_own = sample is result.samples[index] and not (rejoined and index)
        is_changed = not is_own or action != decision.candidates[index].action
        # After an extracted action the provider's own text may go on, unguarded.
        is_verbatim = (
            sample.action and sample.action.tool_calls == action.tool_calls and not action.source
        )
        if reply is blank or is_changed or not is_verbatim or (streamed and not sample.finished):
            reply = self.codec.with_action(reply, action, sample.finished or is_changed)
        if is_changed and self.codec is CODECS["responses"]:
            reply = responses.marked_as_changed(reply)
        self._keep(prompt, reply, action)
        native = sample.native if reply is not blank and self._hosted else None
        self._answer_headers = native.headers if native else None
        usage = self._usage(decision.usage, native.step_usage if native else {})
        return {**reply, "usage": usage, "agentguard": decision.model_dump(mode="json")}

    def _usage(self, spent: Usage, billed: Json) -> Json:
        """Return the step's whole usage: what the provider billed for samples, and any judge's."""
        whole = (
            spent.prompt_tokens,
            spent.completion_tokens,
            spent.cached_tokens,
            spent.reasoning_tokens,
        )
        rest = TokenCounts(*map(operator.sub, whole, self.codec.read_usage(billed)))
        usage = summed(billed, self.codec.write_usage(rest))
        return usage if spent.cost is None else usage | {"cost": spent.cost}

    def _keep(self, prompt: Prompt, reply: Json, action: Action) -> None:
        """Remember the history behind a response that a later request may name by its id."""
        if self.codec is CODECS["responses"] and self.body.get("store") is not False:
            history = [*prompt.messages, action.to_message()]
            STORED.add(str(reply.get("id")), history, self.body.get("previous_response_id"))

    def _events(self, piece: Piece, blank: Json) -> list[Json]:
        if self._hosted and isinstance(piece.native, dict):
            return [piece.native]
        opening = [] if self._sent else self.codec.opening(blank)
        return [*opening, self.codec.words(blank, piece.text)]

    def _encode(self, events: list[Json]) -> bytes:
        lines = []
        for event in events:
            if self.codec is CODECS["responses"]:
                event = {**event, "sequence_number": len(self._sent)}
            if "type" in event:
                lines.append(f"event: {' '.join(event['type'].split())}\n".encode())
            lines += [b"data: ", _to_json(event), b"\n\n"]
            self._sent.append(event)
        return b"".join(lines)


def _to_json(value: Json) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
