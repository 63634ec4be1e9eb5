"""Showing text that users and models wrote: its direction, and the characters that it hides."""

from __future__ import annotations

import json
import re

import regex
from markupsafe import Markup, escape

# These characters hide or reorder text, so a reviewer could read another value than would run.
INVISIBLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u061c\u180e\u200b\u200e\u200f\u2028-\u202e"
    "\u2060-\u206f\u3164\ud800-\udfff\ufeff\U000e0000-\U000e01ef]"
)
# Keyboards put these into ordinary Arabic and Hebrew. None of them can reverse a word's letters.
_DIRECTION_MARKS = re.compile("[\u061c\u200e\u200f\u202a-\u202c\u2066-\u2069]")
_RIGHT_TO_LEFT_WORD = regex.compile(r"(?V1)[\p{L}&&[\p{bc=R}\p{bc=AL}]][\p{L}\p{M}]*")
_LEFT_TO_RIGHT_WORD = regex.compile(r"(?V1)[\p{L}&&\p{bc=L}][\p{L}\p{M}]*")


def spelled_out(page: str) -> str:
    r"""Write each invisible character as a JSON escape, such as \u202e.

    JSON in an edit box therefore means the same afterwards.
    """
    return INVISIBLE.sub(lambda found: json.dumps(found[0])[1:-1], page)


def prose(text: str) -> Markup:
    """Return HTML for a person's or a model's sentences, each line in its own direction.

    A line runs from right to left if at least half of its words do. The browser's own rule goes by
    the first letter, which misplaces the clauses of an Arabic sentence that starts with "iPhone".
    """
    if text.isascii() or not _RIGHT_TO_LEFT_WORD.search(text):
        return escape(text)
    return Markup("".join(map(_line, text.split("\n"))))


def _line(text: str) -> str:
    leftward = len(_RIGHT_TO_LEFT_WORD.findall(text))
    is_leftward = leftward >= max(len(_LEFT_TO_RIGHT_WORD.findall(text)), 1)
    html = str(escape(text))
    if leftward:  # As a character reference, a mark takes effect and is not spelled out.
        html = _DIRECTION_MARKS.sub(lambda found: f"&#{ord(found[0])};", html)
    return f'<span class="line" dir="{"rtl" if is_leftward else "ltr"}">{html}\n</span>'
