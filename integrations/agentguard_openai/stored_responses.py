"""The history behind recent responses, for requests that give only `previous_response_id`.

The provider keeps that history, but the guard needs it too: to see a repeated write, and for rules
and the judge.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from agentguard.messages import Message, text_of

MAX_CHARACTERS = 64 << 20
_OVERHEAD = 500


class _History(NamedTuple):
    messages: Sequence[Message] = ()
    size: int = 0
    is_whole: bool = False


_UNKNOWN = _History()


class StoredResponses:
    """The latest histories of this process, by the id of the response that ended each."""

    def __init__(self) -> None:
        self._histories: OrderedDict[str, _History] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def add(self, id: str, messages: Sequence[Message], previous: str | None = None) -> None:
        """Remember a history, which continues that of the response `previous` if one is given.

        The instructions are left out, as the provider leaves them out.
        """
        kept = [_as_text(message) for message in messages if message["role"] != "system"]
        size = sum(len(message["content"]) + _OVERHEAD for message in kept)
        history = _History(kept, size, not previous or self.is_whole(str(previous)))
        with self._lock:
            self._size += size - self._histories.pop(id, _UNKNOWN).size
            self._histories[id] = history
            while self._size > MAX_CHARACTERS:
                self._size -= self._histories.popitem(last=False)[1].size

    def is_whole(self, id: str) -> bool:
        """Return whether the history behind a response is remembered from its very start."""
        return self._histories.get(id, _UNKNOWN).is_whole

    def continued(self, id: str, messages: Sequence[Message]) -> list[Message] | None:
        """Return a request's messages after the history that it names, if that is remembered."""
        with self._lock:
            if id not in self._histories:
                return None
            earlier = self._histories[id].messages
        instructions = [message for message in messages[:1] if message["role"] == "system"]
        return [*instructions, *earlier, *messages[len(instructions) :]]


def _as_text(message: Message) -> Message:
    kept = {key: message[key] for key in ("role", "tool_calls", "tool_call_id") if key in message}
    return kept | {"content": text_of(message)}


STORED = StoredResponses()
