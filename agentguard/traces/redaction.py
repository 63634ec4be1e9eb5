"""Keeping credentials, and on request personal data, out of whatever is stored or sent."""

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
from agentguard.messages import Action, Json, ToolCall
from agentguard.risk import Attempt, Decision, Signal
from agentguard.traces.conversation import Conversation, Step, as_id, split_suffix
from agentguard.traces.dialects import decoded
from agentguard.uncertainty import ResponseTree

Redactor = Callable[[str], str]

SECRET = "[secret]"
_MASKED_ID = re.compile(r"masked-[\da-f]{24}")

# In JSON text a word can follow an escape such as \n.
_START = r"(?:(?<=\\[nrt])|(?<![\w\\]))"
_NAMES = (
    r"(?:pass(?:word|wd|phrase|code)|secret(?:[_-]?(?:access[_-]?)?key)?|(?:api|private|account)"
    r"[_ -]?key|(?:access|auth|refresh|session|bot|api|id|github|hf)[_-]?token)"
)
_SECRET_NAME = re.compile(rf"(?:{_NAMES}|^token|^authorization|^cookie)$", re.I)
_KEY_PREFIXES = (
    *("sk-", "sk_live_", "sk_test_", "rk_live_", "whsec_", "ghp_", "gho_", "ghs_", "ghu_"),
    *("github_pat_", "glpat-", "xoxb-", "xoxp-", "xapp-", "hf_", "gsk_", "lsv2_", "npm_", "AIza"),
)
# A pattern runs only on text that holds one of its words, which is far quicker to check.
_CREDENTIALS: list[tuple[Sequence[str], re.Pattern[str]]] = [
    (
        [prefix.lower() for prefix in _KEY_PREFIXES],
        re.compile(rf"{_START}()(?:{'|'.join(_KEY_PREFIXES)})(?=[\w-]{{0,60}}[A-Z\d])[\w-]{{20,}}"),
    ),
    (["akia", "asia"], re.compile(rf"{_START}()A[KS]IA[A-Z\d]{{16}}\b")),
    (["eyj"], re.compile(rf"{_START}(?<!-)()eyJ[\w-]{{8,}}+\.[\w-]{{8,}}+\.[\w-]*")),
    (
        ["private key-"],
        re.compile(
            r"()-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*?(?:-----END [A-Z ]+-----|$)", re.S
        ),
    ),
    (["bearer "], re.compile(r"(bearer )(?=[\w.~+/=-]{0,60}[\d_])[\w.~+/=-]{8,}", re.I)),
    (["authorization"], re.compile(r"(authorization\W{1,6}(?:basic|token) )[\w+/=]{8,}", re.I)),
    (["://"], re.compile(r"(://[^\s:/@\"]{0,100}:)(?!\d+[?#])[^\s/\"]{1,200}(?=@)")),
    (["--"], re.compile(rf"(--(?:{_NAMES}|token) )(?=[^\s\"'\\]{{0,60}}[\d_])[^\s\"'\\]+")),
    (["cookie:"], re.compile(r"(cookie: )\w+=[^\n\"\\]+", re.I)),
    (
        ["pass", "secret", "key", "token", "pwd"],
        re.compile(
            rf"""((?:{_NAMES}|(?<![a-z_])token|pwd|(?-i:[A-Z]_(?:TOKEN|KEY|PASS)))(?:\\?["'])?"""
            # After a colon or "is", a plain word with more words behind it is prose.
            r"""(?:[ *]{0,4}=[ *]{0,4}|(?:[ *]{0,2}:[ *]{0,4}| is:? )(?=\[?\\?["']|[^\s*]{0,60}"""
            r"""[\d_!@#$%])|[ *]{0,2}:[ *]{0,4}(?=\w+(?:$|\n)))"""
            r"""(?:\[?\\?["'])?)(?!\[secret]|null\b|true\b|false\b|\d\d?\b)"""
            r"""(?:(?<=[^\\]")(?:[^"\\\n]|\\.)++|(?<=")[^"\\\n]+|(?<=')[^'\\\n]+|[^\s"'\\,;&{}\[\]]+)""",
            re.I,
        ),
    ),
]

_STREETS = "street st avenue ave road rd boulevard blvd lane ln drive dr court ct way place terrace"
_PERSONAL = {
    "[email]": re.compile(rf"{_START}(?<![.+-])[\w.+-]{{1,64}}@[\w-]+(?:\.[\w-]+)+"),
    "[iban]": re.compile(r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){3,7}(?: ?[A-Z\d]{1,3})?\b"),
    "[card]": re.compile(
        r"(?<![\w.-])[2-6](?:\d{12,18}|\d{3}(?:[ -]\d{4}){3}|\d{3}[ -]\d{6}[ -]\d{4,5})(?![\w-])"
    ),
    "[ssn]": re.compile(r"(?<![\w-])\d{3}-\d\d-\d{4}(?![\w-])"),
    "[phone]": re.compile(
        r"(?<![\w.+-])(?:\+\d(?:[ ().-]{0,2}\d){7,14}"
        r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
        r"|0\d{2,4}[ -]\d{3,4}[ -]?\d{3,4})(?![\w-])"
    ),
    "[ip]": re.compile(r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\.?\w)"),
    "[address]": re.compile(
        rf"{_START}\d{{1,6}}[A-Za-z]? (?:(?:[A-Z][\w'.-]{{0,30}}|\d+(?:st|nd|rd|th)) ){{1,4}}"
        rf"(?<!One )(?i:{'|'.join(_STREETS.split())})\b(?:,? (?:Suite|Apt\.?|Apartment|Unit) \w+)?"
        rf"|{_START}\d{{1,6}} [a-z]{{2,30}} (?:street|avenue|road|boulevard)\b"
    ),
}


def credentials(text: str) -> str:
    """Replace API keys, passwords and other credentials in a text with [secret]."""
    lowered = text.lower()
    for words, pattern in _CREDENTIALS:
        for word in words:
            if word in lowered:
                text = pattern.sub(rf"\1{SECRET}", text)
                break
    return text


def personal_data(text: str) -> str:
    """Hide emails, street and IP addresses, and phone, card, IBAN and social security numbers."""
    for label, pattern in _PERSONAL.items():
        text = pattern.sub(_card if label == "[card]" else label, text)
    return text


def _card(match: re.Match[str]) -> str:
    digits = [int(digit) for digit in reversed(match[0]) if digit.isdigit()]
    luhn = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return match[0] if luhn % 10 else "[card]"


class Masker:
    """Hides sensitive text in messages, steps and decisions before they are stored or sent.

    `redact` is "credentials" (the default), "personal", "none", or a function from text to text. A
    function runs after credentials have been masked.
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

    def text(self, text: str) -> str:
        """Mask one text."""
        return self._remembered(text) if len(text) < 20_000 else self._text(text)

    def _text(self, text: str) -> str:
        if self._off:
            return text
        text = credentials(text)
        masked = self._further(text) if callable(self._further) else text
        if not isinstance(masked, str):
            raise InputError(f"redact returned {type(masked).__name__}: return the text.")
        return masked

    def value(self, value: Any) -> Any:
        """Mask a JSON value. A value under a name such as `password` is hidden whole."""
        if isinstance(value, str):
            return self.text(value)
        if type(value) is int and (digits := self.text(str(value))) != str(value):
            return digits
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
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
        return SECRET if _is_secret(name, value) and not self._off else self.value(value)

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

    def messages(self, messages: Sequence[Json]) -> list[Json]:
        """Mask a list of messages."""
        return list(map(self.message, messages)) if messages else []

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
            known = self._last_id = id, id if is_random or self.text(id) == id else masked_id(id)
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


def _is_secret(name: object, value: object) -> bool:
    is_plain = type(value) in (str, int, list) and value not in ("", [])
    return is_plain and _has_secret_name(str(name))


@lru_cache(maxsize=4096)
def _has_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))
