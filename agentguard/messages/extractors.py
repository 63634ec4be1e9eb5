"""Picking an action out of a longer text."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from agentguard.errors import InputError

Span = tuple[int, int]


class Found(NamedTuple):
    marker: int
    """Where the action's opening begins. Anything before it is a thought."""
    span: Span
    end: int | None
    """Where the action is closed, if later text can no longer change it."""


_PATTERNS = {
    "code": r"(?<!`)(`{3,}+)(?:[\w+#.-]*[ \t]*\r?\n)?(?P<action>(?s:.*?))(?P<end>\1)",
    "action": r"(?m)^[ \t]*Action(?: ?\d+)?:\s*(?P<action>\S.*)(?P<end>\n)?",
}


@dataclass(frozen=True)
class Extractor:
    find: Callable[[str], Found | None]

    @classmethod
    def of(cls, spec: "str | re.Pattern[str] | Callable[[str], Span | None]") -> "Extractor":
        """From "code", "action", a compiled pattern, or a function that returns a span."""
        if isinstance(spec, re.Pattern):
            return cls(lambda text: _search(spec, text))
        if callable(spec):
            return cls(lambda text: Found(span[0], span, None) if (span := spec(text)) else None)
        if spec not in _PATTERNS:
            raise InputError(
                f'Unknown extractor {spec!r}: use "code", "action", '
                "a compiled regular expression or a function that returns (start, end)."
            )
        return cls.of(re.compile(_PATTERNS[spec]))


def _search(pattern: re.Pattern[str], text: str) -> Found | None:
    match = pattern.search(text)
    if not match:
        return None
    names = pattern.groupindex
    span = match.span(names.get("action", min(pattern.groups, 1)))
    closed = "end" in names and match["end"] is not None
    return Found(match.start(), trimmed(text, span), match.end() if closed else None)


def trimmed(text: str, span: Span) -> Span:
    part = text[span[0] : span[1]]
    start = span[0] + len(part) - len(part.lstrip())
    return start, start + len(part.strip())
