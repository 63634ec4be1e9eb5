"""Splitting text into the words that a search compares, in any script.

The store splits text itself, so that SQLite and PostgreSQL find the same conversations whatever
their locale. Letter case, accents and optional vowel marks do not count: "Überweisung" gives
"uberweisung". Chinese, Japanese, Korean and Thai do not put a space after each word, so their
text gives each character and each pair of neighbours: "退款了" gives 退, 款, 了, 退款 and 款了.
"""

from __future__ import annotations

import string
import unicodedata
from itertools import pairwise
from typing import Any

import regex

from agentguard.messages import Json, text_of
from agentguard.traces.dialects import calls_of, decoded, mapping

LONGEST_WORD = 40
"""A longer word, such as a piece of base64, is compared by this many characters."""

_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_LETTER = r"[\p{L}\p{N}\p{M}]"
_UNSPACED = "[" + "".join(rf"\p{{scx={script}}}" for script in _SCRIPTS) + "]"
_RUN = regex.compile(rf"(?V1)([{_LETTER}&&{_UNSPACED}]+)|([{_LETTER}--{_UNSPACED}]+)")
# Accents, the optional vowel marks of Hebrew and Arabic, and characters that cannot be seen.
_IGNORED = regex.compile(
    r"(?V1)[[\p{Mn}&&[\u0300-\u036f\u0591-\u06ed]]\u0640[\p{Default_Ignorable_Code_Point}--\u200b]]"
)
_KEPT = (string.ascii_letters + string.digits).encode()
_ASCII_TO_WORDS = bytes(b if b in _KEPT or b > 127 else 32 for b in range(256)).lower()


def words_in(text: str) -> set[str]:
    """Return the distinct words of a text, in the form in which they are compared."""
    # Most text is ASCII, which a table of bytes splits many times faster than a pattern does.
    words = set(text.encode(errors="replace").translate(_ASCII_TO_WORDS).decode().split())
    if others := [] if text.isascii() else [word for word in words if not word.isascii()]:
        words.difference_update(others)
        for unspaced, word in _RUN.findall(_folded(" ".join(others))):
            words.update([word] if word else [*unspaced, *map("".join, pairwise(unspaced))])
    if max(map(len, words), default=0) > LONGEST_WORD:
        return {word[:LONGEST_WORD] for word in words}
    return words


def _folded(text: str) -> str:
    bare = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
    # Turkish "I" is the capital of a dotless "i", and nothing here knows the text's language.
    return unicodedata.normalize("NFC", bare).replace("\u0131", "i")


def searched_text(message: Json) -> str:
    """Return a message's text together with its calls' names and arguments."""
    text = _unescaped(text_of(message))
    for call in calls_of(message):
        parts = mapping(call.get("function") or call.get("custom")).values()
        text = " ".join([text, *(_unescaped(str(part)) for part in parts)])
    return text


def _unescaped(text: str) -> str:
    r"""Return the keys and values of JSON text that has escapes, such as \u00fc for "ü"."""
    if "\\" not in text:
        return text
    try:
        waiting: list[Any] = [decoded(text)]
    except RecursionError:
        return text
    found = []
    for value in waiting:
        if isinstance(value, dict | list):
            waiting += [*value, *value.values()] if isinstance(value, dict) else value
        else:
            found.append(str(value))
    return " ".join(found)
