"""Telling, from its history alone, which conversation a step with no id carries on."""

from __future__ import annotations

import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from agentguard.models.tool_prompt import text_of

Messages = Sequence[Mapping[str, Any]]

MAX_REMEMBERED = 30_000


def _heard(messages: Messages) -> str:
    """Of what came from outside, which no review or framework respells."""
    texts = [text_of(message) for message in messages if message["role"] in ("user", "tool")]
    return _hash("\0".join(texts))


def _said(answers: Messages) -> str:
    calls = [call for answer in answers for call in answer.get("tool_calls") or ()]
    names = [call.get("function", {}).get("name", "") for call in calls]
    return _hash("".join("".join([*map(text_of, answers), *names]).split()))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def sought(history: Messages) -> list[str]:
    """The keys that the step before this one would have left, the surest first."""
    end = len(history)
    while end and history[end - 1]["role"] != "assistant":
        end -= 1
    start = end
    while start and history[start - 1]["role"] == "assistant":
        start -= 1
    if not end:
        return []
    before = _heard(history[:start])
    return [before + _said(history[start:end]), f"retry {_heard(history)}", before]


def left(history: Messages, answers: Messages, provisional: bool) -> list[str]:
    """The keys by which the next step, or a retry of this one, finds the conversation."""
    heard = _heard(history)
    keys = [heard + _said(answers), *([heard] if provisional else [])]
    # Many people open with the same words, so an opening that repeats is not a retry.
    if any(message["role"] == "assistant" for message in history):
        keys.append(f"retry {heard}")
    return keys


class Heads:
    """The open ends of recent conversations. Each is carried on by one step at most."""

    def __init__(self) -> None:
        self._by_key: dict[str, dict[str, None]] = {}
        self.keys: OrderedDict[str, list[str]] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, key: str) -> str | None:
        return next(reversed(self._by_key.get(key, {})), None)

    def move(self, conversation: str, keys: list[str]) -> None:
        for key in self.keys.pop(conversation, ()):
            del self._by_key[key][conversation]
            if not self._by_key[key]:
                del self._by_key[key]
        if keys:
            self.keys[conversation] = keys
        for key in keys:
            self._by_key.setdefault(key, {})[conversation] = None

    def join(self, history: Messages, answer: Mapping[str, Any], provisional: bool) -> str:
        """The id of the conversation that this step carries on, or a new one."""
        wanted, keys = sought(history), left(history, [answer], provisional)
        with self._lock:
            id = next(filter(None, map(self.find, wanted)), None) or os.urandom(16).hex()
            self.move(id, keys)
            if len(self.keys) > MAX_REMEMBERED:
                self.move(next(iter(self.keys)), [])
        return id
