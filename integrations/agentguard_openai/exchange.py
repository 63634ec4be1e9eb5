"""One guarded request in OpenAI's wire format. The wrapped client and the proxy both use it."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from agentguard import Action, Decision, Guard, InputError
from agentguard._internal.flow import Call, Emit, Flow, relabelled
from agentguard.guard import Outcome
from agentguard.models import Meter, Model, Piece, Prompt, Sample
from agentguard.models.openai import Json, Native, OpenAIModel
from agentguard.models.remote import check_repeatable
from agentguard.models.remote.relay import Relay
from agentguard.traces.conversation import digest
from agentguard_openai import chat, responses

if TYPE_CHECKING:
    from agentguard.reviews.desk import Desk, Ticket

FORMATS = {side.API.PATH: side for side in (chat, responses)}
CONVERSATION_HEADER = "x-agentguard-conversation"

Reviewer = Callable[[Decision, Prompt], Flow[Action | None]]
"""Gives the action to go ahead with, or None to withhold it."""


@dataclass
class Exchange:
    guard: Guard
    model: Model
    side: Any
    """The `chat` or the `responses` module."""
    body: Json
    conversation_id: str | None = None
    reviewer: Reviewer | None = None
    upstream: dict[str, Any] = field(default_factory=dict)
    """The address and options with which an OpenAI back end sends the request on."""
    _sent: list[Json] = field(default_factory=list)

    @property
    def streams(self) -> bool:
        return bool(self.body.get("stream"))

    def answer(self) -> Flow[None]:
        """Emits the answer's bytes: one JSON document, or server-sent events."""
        if self.guard.mode == "observe" and isinstance(self.model, OpenAIModel):
            yield from self._observe(self.model.given(self.side.API, self.body, **self.upstream))
            return
        prompt = self._prompt()
        guard, model = self._for_this_request(prompt)
        blank = self.side.blank_reply(model.name)
        ticket = (yield Call(lambda: self._desk.rejoin(prompt, self._key))) if guard.hold else None
        if ticket:
            decision, blank = ticket.decision, ticket.attachment
            outcome = Outcome(decision, [Sample("") for _ in decision.candidates])
        else:
            step = guard.step(prompt, model, self.streams)
            outcome = yield from relabelled(
                step, lambda piece: self._encode(self._events(piece, blank))
            )
        reply = yield from self._reply(guard, prompt, outcome, blank, ticket)
        if self.streams:
            rest = list(self.side.rest_of_stream(reply, self._sent, self.body))
            yield Emit(self._encode(rest) + self.side.STREAM_END)
        else:
            yield Emit(_to_json(reply))

    def _observe(self, model: OpenAIModel) -> Flow[None]:
        """Request and answer pass untouched. A failure after that loses only the record."""
        call, api = model.forward(), self.side.API
        if self.streams:
            reading = Relay[Json](holds=False).read(
                call.blocking, call.awaitable, lambda event: (Piece("", event), False), Meter()
            )
            events = yield from relabelled(reading, lambda piece: self._encode([piece.native]))
        else:
            reply = yield call
        try:
            taken = model.sample_of(
                api.read_reply(api.assemble(events)[0] if self.streams else reply)[0]
            )
            prompt = self._prompt()
            self._for_this_request(prompt)[0].observe(prompt, model, taken)
        except Exception as error:
            self.guard.observer.lose(repr(error))
        yield Emit(self.side.STREAM_END if self.streams else _to_json(reply))

    def _prompt(self) -> Prompt:
        try:
            prompt: Prompt = self.side.prompt_of(self.body)
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"The request is not in OpenAI's format ({error!r}).") from error
        prompt.conversation_id = self.conversation_id
        return prompt

    def _for_this_request(self, prompt: Prompt) -> tuple[Guard, Model]:
        guard, model, body = self.guard, self.model, self.body
        # Plain words are never withheld by default, so holding up their stream would buy nothing.
        if self.streams and not prompt.tools:
            guard = guard.letting_replies_through()
        if isinstance(model, OpenAIModel):
            check_repeatable(body.get("tools") or (), body.get("conversation"))
            return guard, model.given(self.side.API, body, **self.upstream)
        if (wanted := self.side.output_format(body)) != "text":
            raise InputError(f"{wanted} needs an openai: model behind the guard.")
        limits = [guard.max_tokens, *map(body.get, self.side.API.LIMIT_KEYS)]
        limit = min(filter(None, limits), default=None)
        return guard.replace(max_tokens=limit, seed=body.get("seed", guard.seed)), model

    @cached_property
    def _desk(self) -> Desk:
        from agentguard.reviews import Desk

        assert self.guard.recorder.store
        return Desk(self.guard.recorder.store, self.guard)

    @cached_property
    def _key(self) -> str:
        """Of the whole request, since `previous_response_id` may be all that tells two apart."""
        asked = {name: value for name, value in self.body.items() if not name.startswith("stream")}
        return digest([self.conversation_id, asked])

    def _reply(
        self, guard: Guard, prompt: Prompt, outcome: Outcome, blank: Json, ticket: Ticket | None
    ) -> Flow[Json]:
        decision, streamed = outcome.decision, outcome.samples[0].streamed
        action: Action | None = decision.action
        why = decision.reason
        if guard.holds(decision) and guard.hold:
            attachment = _native_reply(outcome.samples[0], blank)
            verdict = yield from (
                self._desk.verdict_for(ticket)
                if ticket
                else self._desk.hold(decision, prompt, self._key, attachment)
            )
            action, why = verdict.action(decision), verdict.message or "A reviewer rejected it."
        elif guard.holds(decision):
            # A copy, so that an edit made in place cannot pass for the model's own action.
            shown = decision.model_copy(deep=True)
            action = (yield from self.reviewer(shown, prompt)) if self.reviewer else None
        actions = [candidate.action for candidate in decision.candidates]
        index = actions.index(action) if action in actions else None
        sample = outcome.samples[0 if streamed else index or 0]
        reply = _native_reply(sample, blank)
        # A rejoined request has only the first candidate's reply.
        is_changed = index != 0 and (index is None or bool(ticket or streamed))
        if action is None:
            said = decision.action.text if streamed else ""
            action = Action(text=f"{said}\n\n{_notice(decision, why)}".lstrip())
        if streamed and not action.content.startswith(streamed):
            # What has streamed stays, and the new words follow it.
            rest = action.content.removeprefix(streamed.strip()).strip()
            action = Action(
                text=f"{streamed}\n\n{rest}" if rest else streamed, tool_calls=action.tool_calls
            )
        # After an extracted action the provider's own text may go on, unguarded.
        is_verbatim = index is not None and outcome.samples[index] is sample and not action.source
        if reply is blank or not is_verbatim or (streamed and not sample.finished):
            reply = self.side.with_action(reply, action, sample.finished or index is None)
        if is_changed and self.side is responses:
            reply = responses.marked_as_changed(reply)
        reply = self.side.with_usage(reply, decision.usage)
        return {**reply, "agentguard": decision.model_dump(mode="json")}

    def _events(self, piece: Piece, blank: Json) -> list[Json]:
        if isinstance(piece.native, dict):
            return [piece.native]
        return [
            *([] if self._sent else self.side.opening(blank)),
            self.side.words(blank, piece.text),
        ]

    def _encode(self, events: list[Json]) -> bytes:
        lines = []
        for event in events:
            if "type" in event:
                event = {**event, "sequence_number": len(self._sent)}
                lines.append(f"event: {' '.join(event['type'].split())}\n".encode())
            lines += [b"data: ", _to_json(event), b"\n\n"]
            self._sent.append(event)
        return b"".join(lines)


def _native_reply(sample: Sample, blank: Json) -> Json:
    return sample.native.reply if isinstance(sample.native, Native) else blank


def _to_json(value: Json) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _notice(decision: Decision, why: str) -> str:
    names = ", ".join(call.name for call in decision.action.tool_calls)
    what = f"the call to {names}, which did not run" if names else "this reply"
    return f"[agentguard withheld {what}. {why}]"
