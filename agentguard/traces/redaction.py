"""Keeping secrets, payment data and, on request, personal data out of what is stored or sent."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from agentguard.errors import InputError
from agentguard.messages import Action, Json, ToolCall, text_of
from agentguard.risk import Attempt, Decision, Signal
from agentguard.traces.conversation import Conversation, Step, as_id, split_suffix
from agentguard.traces.dialects import decoded
from agentguard.traces.patterns import SECRET, credentials, is_secret_name, personal_data
from agentguard.traces.private_numbers import mask_answer, mask_numbers
from agentguard.uncertainty import ResponseTree

Redactor = Callable[[str], str]

_MASKED_ID = re.compile(r"masked-[\da-f]{24}")
_MEDIA = re.compile(r"data:(?:image|audio|video|application/pdf)[\w/.+-]*;base64,[A-Za-z0-9+/=]*+")


class Masker:
    """Hides sensitive text in messages, steps and decisions before they are stored or sent.

    `redact` is "credentials" (the default), "personal", "none", or a function from text to text.
    The default also covers card numbers, security codes, PINs and national ids. A function runs
    after the default masking.
    """

    def __init__(self, redact: str | Redactor | None = None) -> None:
        redact = redact or os.environ.get("AGENTGUARD_REDACT") or "credentials"
        if not callable(redact) and redact not in ("credentials", "personal", "none"):
            raise InputError(
                f'redact is {redact!r:.80}: use "credentials", "personal", "none" or a function.'
            )
        self._off = redact == "none"
        self._further = personal_data if redact == "personal" else redact
        # Histories repeat from step to step. Long texts are left out, to bound the memory.
        self._remembered = lru_cache(maxsize=2048)(self._text)
        self._last_id = "", ""
        self._tools: tuple[Any, Any] = None, None

    @staticmethod
    def of(redact: str | Redactor | None) -> Masker:
        """Return a shared masker, so that its cache of masked texts outlives any one guard."""
        redact = redact or os.environ.get("AGENTGUARD_REDACT")
        return _shared(redact) if isinstance(redact, Hashable) else Masker(redact)

    def text(self, text: str, name: str = "") -> str:
        """Mask one text. `name` is the field that holds it, such as "cvv" or "order_id"."""
        return self._remembered(text, name) if len(text) < 20_000 else self._text(text, name)

    def _text(self, text: str, name: str) -> str:
        if self._off:
            return text
        if not _MEDIA.fullmatch(text):  # A match in an encoded image would only corrupt it.
            text = mask_numbers(credentials(text), name)
        elif self._further is personal_data:
            return text
        masked = self._further(text) if callable(self._further) else text
        if not isinstance(masked, str):
            raise InputError(f"redact returned {type(masked).__name__}: return the text.")
        return masked

    def value(self, value: Any, field: str = "") -> Any:
        """Mask a JSON value. A value under a name such as `password` is hidden whole."""
        if isinstance(value, str):
            return self.text(value, field)
        if type(value) is int and (digits := self.text(str(value), field)) != str(value):
            return digits
        if isinstance(value, list | tuple):
            return [self.value(item, field) for item in value]
        if isinstance(value, dict) and not self._off:
            masked = {}
            for place, (name, item) in enumerate(value.items()):
                # Two names can mask alike, and neither may overwrite the other's value.
                if (key := self.value(name)) in masked:
                    key = f"{key} {place}"
                masked[key] = self._named(name, item)
            return masked
        return value

    def _named(self, name: object, value: Any) -> Any:
        is_secret = _is_secret(name, value) and not self._off
        return SECRET if is_secret else self.value(value, str(name))

    def message(self, message: Json) -> Json:
        """Mask one message, including the arguments of its tool calls."""
        masked = dict(message)
        for name, value in message.items():
            if name == "content" and type(value) is str:  # The usual case, by a shorter way.
                masked[name] = self.text(value)
            elif name == "tool_calls" and value:
                masked[name] = list(map(self._call, value))
            elif name not in ("role", "tool_call_id"):
                masked[name] = self._named(name, value)
        return masked

    def _call(self, call: Json) -> Json:
        written = call["function"]["arguments"]
        arguments = decoded(written)
        if (masked := self.value(arguments)) == arguments:
            # Of a repeated key, parsing shows only the last value.
            masked = self.text(written)
            if masked == written or ToolCall.from_json("", written).unparsed is None:
                return call
        text = masked if isinstance(masked, str) else json.dumps(masked, ensure_ascii=False)
        return {**call, "function": {**call["function"], "arguments": text}}

    def messages(self, messages: Sequence[Json], before: Json | None = None) -> list[Json]:
        """Mask a list of messages. `before` is the masked message that precedes them, if any."""
        masked = []
        for message in messages:
            own = self.message(message)
            if before and (before["role"], own["role"]) == ("assistant", "user") and not self._off:
                own = _as_answer(own, before)
            masked.append(before := own)
        return masked

    def tools(self, tools: list[Any] | None) -> list[Any] | None:
        """Mask tool definitions. The last result is kept, since most steps repeat the tools."""
        known = self._tools
        if tools != known[0]:
            known = self._tools = tools, self.value(tools)
        return known[1] or None

    def item(self, item: Conversation | Step) -> Conversation | Step:
        """Return a masked copy of a conversation or a step."""
        if isinstance(item, Conversation):
            messages, extras = self.messages(item.messages), self.value(item.extras)
            return replace(item, id=self.id(item.id), messages=messages, extras=extras)
        step = item.copy()
        step.system, step.inputs = self.messages(item.system), self.messages(item.inputs)
        step.outputs = self.messages(item.outputs)
        step.tools = item.tools and self.tools(item.tools)
        step.session = item.session and self.id(item.session)
        return step

    def id(self, id: str) -> str:
        """Return the id, or its hash if the id holds something to mask, such as an email."""
        known = self._last_id  # A conversation's rows mostly come together.
        if id != known[0]:
            is_random = re.fullmatch(r"(masked-)?[\da-f-]{24,}", id)
            is_kept = is_random or self.text(id, "id") == id
            known = self._last_id = id, id if is_kept else masked_id(id)
        return known[1]

    def call(self, call: ToolCall) -> ToolCall:
        """Return the call with its arguments masked, and without the provider's signatures."""
        masked = {"arguments": self.value(call.arguments), "unparsed": self.value(call.unparsed)}
        return call.model_copy(update=masked | {"provider_fields": {}})

    def action(self, action: Action) -> Action:
        """Return the action with its text and arguments masked."""
        calls = list(map(self.call, action.tool_calls))
        return Action(
            text=self.text(action.text), tool_calls=calls, source=self.value(action.source)
        )

    def decision(self, decision: Decision) -> Decision:
        """Return a copy of the decision with every action and sentence masked."""
        candidates = [
            c.model_copy(update={"action": self.action(c.action), "problem": self.value(c.problem)})
            for c in decision.candidates
        ]
        changed = candidates != decision.candidates
        return decision.model_copy(
            update={
                "conversation_id": decision.conversation_id and self.id(decision.conversation_id),
                "action": self.action(decision.action),
                "candidates": candidates,
                "reason": self.text(decision.reason),
                "feedback": self.value(decision.feedback),
                "signals": self._signals(decision.signals),
                "attempts": [
                    Attempt(
                        action=self.action(attempt.action),
                        reason=self.text(attempt.reason),
                        signals=self._signals(attempt.signals),
                        objections=attempt.objections,
                    )
                    for attempt in decision.attempts
                ],
                "observed": decision.observed and self.action(decision.observed),
                "tree": decision.tree and self._tree(decision.tree, changed),
            }
        )

    def _signals(self, signals: list[Signal]) -> list[Signal]:
        return [s.model_copy(update={"message": self.text(s.message)}) for s in signals]

    def _tree(self, tree: ResponseTree, holds_secret: bool) -> ResponseTree:
        """A fork can split a secret into pieces that no pattern knows, so only the shape stays."""
        if not holds_secret and all(self.text(leaf.text) == leaf.text for leaf in tree.leaves):
            return tree
        hidden = {"text": "[masked]"}
        actions = [a.model_copy(update={"action": self.action(a.action)}) for a in tree.actions]
        return tree.model_copy(
            update={
                "segments": [segment.model_copy(update=hidden) for segment in tree.segments],
                "leaves": [leaf.model_copy(update=hidden) for leaf in tree.leaves],
                "actions": actions,
            }
        )


_shared = lru_cache(maxsize=16)(Masker)


def masked_id(id: str) -> str:
    """Return the lookup key of a conversation id. A masked id and its original give one key."""
    bare, suffix = split_suffix(as_id(id))
    if not _MASKED_ID.fullmatch(bare):
        bare = f"masked-{hashlib.sha256(bare.encode()).hexdigest()[:24]}"
    return bare + suffix


def _as_answer(message: Json, question: Json) -> Json:
    """Mask a user's answer, such as "737", to a question that asked for a private number."""
    text = text_of(message)
    masked = mask_answer(text, text_of(question))
    return message if masked == text else message | {"content": masked}


def _is_secret(name: object, value: object) -> bool:
    is_plain = type(value) in (str, int, list) and value not in ("", [])
    return is_plain and is_secret_name(str(name))
