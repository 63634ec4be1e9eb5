"""Formatting text for a terminal, so that users and models cannot inject escape sequences."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Return the text with each unprintable character replaced by its backslash escape."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
