"""Parameters that the guard added, and that a server turned out not to take."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from agentguard._internal.flow import Flow

logger = logging.getLogger("agentguard")

T = TypeVar("T")

_MENTIONS = {
    "top_logprobs": r"top.?log.?probs",
    "logprobs": r"log.?prob",
    "include": r"log.?prob|\binclude\b",
    "temperature": r"temperature",
    "top_p": r"\btop.?p\b",
    "top_k": r"\btop.?k\b",
    "seed": r"\bseed\b",
    "stream_options": r"stream.?options|include_usage",
    "max_tokens": r"\bmax_tokens\b.{0,40}\bnot supported.{0,80}max_completion_tokens",
    "n": r"(?<![\w\\/-])n(?![\w/-])|\bn_cmpl\b|candidate.?count|multiple (candidates|choices)",
}
"""How errors name each parameter. The first that matches is the one dropped."""

_DEPENDENTS = {"logprobs": ("top_logprobs",), "include": ("top_logprobs",)}
_BAD_REQUEST = (400, 403, 422)


class RejectedParams:
    def __init__(self) -> None:
        self.names: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def trying(
        self, extras: Mapping[str, Any], send: Callable[[dict[str, Any]], Flow[T]]
    ) -> Flow[T]:
        """Send the extras less the refused ones, dropping one more after each refusal."""
        dropped: set[str] = set()
        while True:
            unwanted = self.names | dropped
            sent = {k: v for k, v in extras.items() if v is not None and k not in unwanted}
            try:
                result = yield from send(sent)
            except Exception as error:
                name = _refused(error, sent)
                if name is None:
                    raise
                dropped |= {name, *_DEPENDENTS.get(name, ())}
                continue
            # Remembered only now: an error may name a parameter and be about something else.
            if news := dropped - self.names:
                logger.info("The server refuses %s, which is left out from now on", sorted(news))
                self.names |= news
            return result


def _refused(error: Exception, sent: Mapping[str, Any]) -> str | None:
    statuses = (getattr(error, name, None) for name in ("status_code", "code"))
    # A client library that lacks a parameter refuses it with a TypeError.
    if not isinstance(error, TypeError) and not any(s in _BAD_REQUEST for s in statuses):
        return None
    text = str(error)
    named = (name for name, pattern in _MENTIONS.items() if re.search(pattern, text, re.I))
    return next((name for name in named if name in sent), None)
