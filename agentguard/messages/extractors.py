"""Picking an action out of a longer text."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from agentguard.errors import InputError

Span = tuple[int, int]
"""A range of characters in a text, as (start, end)."""


class Found(NamedTuple):
    """Where an extractor found an action in a text."""

    marker: int
    """Where the text that introduces the action begins, such as `Action:`. A thought ends here."""
    span: Span
    """The place of the action itself."""
    end: int | None
    """Where the action's closing text ends, or None if more text could still change the action."""


_PATTERNS = {
    "code": r"(?<!`)(`{3,}+)(?:[\w+#.-]*[ \t]*\r?\n)?(?P<action>(?s:.*?))(?P<end>\1)",
    "action": r"(?m)^[ \t]*Action(?: ?\d+)?:\s*(?P<action>\S.*)(?P<end>\n)?",
}


@dataclass(frozen=True)
class Extractor:
    """Picks the action out of a reply, for an agent that acts through text and not tool calls."""

    find: Callable[[str], Found | None]

    @classmethod
    def of(cls, spec: "str | re.Pattern[str] | Callable[[str], Span | None]") -> "Extractor":
        """Build an extractor from the guard's `extract` setting.

        "code" picks the first fenced code block, and "action" the first `Action:` line. A compiled
        pattern picks its group `action`, or else its first group, or else the whole match. A
        function takes the text and returns (start, end) or None.
        """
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
    """Return the span without the white space at its two ends."""
    part = text[span[0] : span[1]]
    start = span[0] + len(part) - len(part.lstrip())
    return start, start + len(part.strip())
