"""Finding the conversation that a step continues, when the step has no conversation id.

Each step leaves keys, which are hashes of its history and its answer. The next step of that
conversation computes the same keys from its own history, and looks them up. If several
conversations left the same key, nothing shows which of them the step continues, so it joins none.
"""

from __future__ import annotations

import hashlib
import os
import re
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, islice, takewhile
from typing import Any

from agentguard.messages import text_of
from agentguard.traces.conversation import instructs

Messages = Sequence[Mapping[str, Any]]

MAX_REMEMBERED = 30_000
_TIME_OF_DAY = re.compile(
    r"(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m\b)?", re.I
)


def _said(answers: Messages) -> str:
    calls = [call for answer in answers for call in answer.get("tool_calls") or ()]
    names = [call.get("function", {}).get("name", "") for call in calls]
    text = "".join("".join([*map(text_of, answers), *names]).split())
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


class History:
    """The lookup keys of one step's history.

    The keys hash the system prompt, the user's messages and the tools' results. They leave out the
    assistant's earlier messages, which a reviewer or a framework may reword, and any time of day in
    the system prompt. `system` is that prompt, if it is not at the start of `messages`.
    """

    def __init__(self, messages: Messages, system: Messages = ()) -> None:
        end = len(messages)
        while end and messages[end - 1]["role"] != "assistant":
            end -= 1
        start = end
        while start and messages[start - 1]["role"] == "assistant":
            start -= 1
        running, digests = hashlib.sha256(), []
        for message in (*system, *takewhile(instructs, messages)):
            running.update(_TIME_OF_DAY.sub("", f"{text_of(message)}\1").encode(errors="replace"))
        self.size = 0
        """How many user messages and tool results the history holds."""
        for part in (messages[:start], messages[end:]):
            texts = [text_of(message) for message in part if message["role"] in ("user", "tool")]
            self.size += len(texts)
            running.update("\0".join([*texts, ""]).encode(errors="replace"))
            digests.append(running.hexdigest()[:24])
        before, self._heard = digests
        self.sought = (
            [before + _said(messages[start:end]), f"retry {self._heard}", before] if end else []
        )
        """The keys that the step before this one would have left, the most specific first."""

    def left(self, answers: Messages, provisional: bool, carries_on: bool) -> list[str]:
        """Return the keys by which the next step, or a retry of this step, finds the conversation.

        `provisional` says that a reviewer may still change the answers. `carries_on` says that this
        step continued an earlier step.
        """
        # Many users open with the same words, so a repeated first step is not taken for a retry.
        keys = [self._heard + _said(answers), self._heard, f"retry {self._heard}"]
        return list(compress(keys, (True, provisional, carries_on and bool(self.sought))))


def sole(matches: Iterable[list[str]]) -> str | None:
    """Return the conversation under the first key that has any, unless that key has several."""
    first: list[str] = next(filter(None, matches), [])
    return first[0] if len(first) == 1 else None


class Heads:
    """The latest keys of recent conversations. Only one step can continue from each key."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forget every conversation."""
        self._by_key: dict[str, dict[str, None]] = {}
        self.keys: OrderedDict[str, list[str]] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, key: str) -> list[str]:
        """Return the conversations that left this key. Two are enough to show an ambiguity."""
        return list(islice(reversed(self._by_key.get(key, {})), 2))

    def move(self, conversation: str, keys: list[str]) -> None:
        """Replace a conversation's keys. With no keys, the conversation is forgotten."""
        for key in self.keys.pop(conversation, ()):
            del self._by_key[key][conversation]
            if not self._by_key[key]:
                del self._by_key[key]
        if keys:
            self.keys[conversation] = keys
        for key in keys:
            self._by_key.setdefault(key, {})[conversation] = None

    def join(self, history: Messages, answer: Mapping[str, Any], provisional: bool) -> str:
        """Return the id of the conversation that this step continues, or else a new id."""
        known = History(history)
        with self._lock:
            earlier = sole(map(self.find, known.sought))
            id = earlier or os.urandom(16).hex()
            self.move(id, known.left([answer], provisional, bool(earlier)))
            if len(self.keys) > MAX_REMEMBERED:
                self.move(next(iter(self.keys)), [])
        return id
