"""One guarded request in OpenAI's wire format. The wrapped client and the proxy both use it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from agentguard import Action, Decision, Guard, InputError
from agentguard.flow import Emit, Flow, relabelled
from agentguard.guard import Outcome
from agentguard.models import Model, Piece, Prompt
from agentguard.models.openai import Json, Native, OpenAIModel
from agentguard_openai import chat, responses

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
        try:
            prompt = self.side.prompt_of(self.body)
            guard, model = self._for_this_request(prompt)
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"The request is not in OpenAI's format ({error!r}).") from error
        prompt.conversation_id = self.conversation_id
        blank = self.side.blank_reply(model.name)
        step = guard.step(prompt, model, self.streams)
        outcome = yield from relabelled(
            step, lambda piece: self._encode(self._events(piece, blank))
        )
        reply = yield from self._reply(guard, prompt, outcome, blank)
        if self.streams:
            rest = list(self.side.rest_of_stream(reply, self._sent, self.body))
            yield Emit(self._encode(rest) + self.side.STREAM_END)
        else:
            yield Emit(to_json(reply))

    def _for_this_request(self, prompt: Prompt) -> tuple[Guard, Model]:
        guard, model, body = self.guard, self.model, self.body
        changes: Json = {}
        # Plain words are never withheld by default, so holding up their stream would buy nothing.
        if self.streams and not prompt.tools and guard.guard_replies is None:
            changes["guard_replies"] = False
        if isinstance(model, OpenAIModel):
            try:
                self.side.check_repeatable(body)
            except InputError:
                if guard.mode == "enforce":
                    raise
                changes["observe_share"] = 0
            model = model.given(self.side.API, body, **self.upstream)
        else:
            if (wanted := self.side.output_format(body)) != "text":
                raise InputError(f"{wanted} needs an openai: model behind the guard.")
            limits = [guard.max_tokens, *map(body.get, self.side.LIMIT_KEYS)]
            changes["max_tokens"] = min(filter(None, limits), default=None)
            changes["seed"] = body.get("seed", guard.seed)
        return (guard.replace(**changes) if changes else guard), model

    def _reply(self, guard: Guard, prompt: Prompt, outcome: Outcome, blank: Json) -> Flow[Json]:
        decision, streamed = outcome.decision, outcome.samples[0].streamed
        action: Action | None = decision.action
        if guard.holds(decision):
            action = (yield from self.reviewer(decision, prompt)) if self.reviewer else None
        actions = [candidate.action for candidate in decision.candidates]
        index = actions.index(action) if action in actions else None
        sample = outcome.samples[0 if streamed else index or 0]
        reply = sample.native.reply if isinstance(sample.native, Native) else blank
        if action is None:
            said = decision.action.text if streamed else ""
            action = Action(text=f"{said}\n\n{_notice(decision)}".lstrip())
        if streamed and not action.content.startswith(streamed):
            # What has streamed stays, and the new words follow it.
            rest = action.content.removeprefix(streamed.strip()).strip()
            action = Action(
                text=f"{streamed}\n\n{rest}" if rest else streamed, tool_calls=action.tool_calls
            )
        if reply is blank or index is None or outcome.samples[index] is not sample:
            reply = self.side.with_action(reply, action, sample.finished or index is None)
        reply = self.side.with_usage(reply, decision.usage)
        return {**reply, "agentguard": decision.model_dump(mode="json")}

    def _events(self, piece: Piece, blank: Json) -> list[Json]:
        if piece.native is not None:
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
            lines += [b"data: ", to_json(event), b"\n\n"]
            self._sent.append(event)
        return b"".join(lines)


def _notice(decision: Decision) -> str:
    names = ", ".join(call.name for call in decision.action.tool_calls)
    what = f"the call to {names}, which did not run" if names else "this reply"
    return f"[agentguard withheld {what}. {decision.reason}]"
