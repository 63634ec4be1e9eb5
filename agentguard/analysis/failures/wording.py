"""Recognising errors, empty results, look-ups and claims of success by their English words."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

from agentguard.messages.history import reads_as_failure
from agentguard.risk.tool_names import words_in

_ERROR_LENGTH = 100
_SHORT_RESULT = 300
_COMPLAINT = re.compile(
    r"[^{\[]{0,80}\b(not (valid|provided|allowed|permitted|authori[sz]ed|supported)|is required"
    r"|must be|denied|forbidden|timed out|rate limit|does not exist|could not|cannot)\b"
    r'|\{\s*"(status": ?"(error|fail)|(ok|success)": ?false)',
    re.I,
)
_NOTHING = re.compile(
    r"""\s*( null | none | \[\s*] | no\ [\w ]{1,40}\ (found|matched)\.?
       | \{ ( \s*"[^"]*":\s*(null|\[\s*]|\{\s*}|""|0),? )* \s*} )\s*""",
    re.I | re.X,
)
_READING_VERBS = frozenset(
    "get search find list lookup look read query fetch check calculate compute think view show "  # noqa: SIM905
    "retrieve describe count browse inspect status info details".split()
)
_DONE = (
    "booked|cancell?ed|changed|created|deleted|exchanged|forwarded|issued|modified|moved|paid"
    "|placed|processed|reassigned|refunded|removed|rescheduled|reserved|scheduled|sent|submitted"
    "|updated|upgraded"
)
_CLAIM = re.compile(
    rf"\b(i have|i['\u2019]ve|(has|have) been|(is|are) now|successfully)"
    rf"( now| successfully)? ({_DONE})\b",
    re.I,
)
_HEDGE = re.compile(
    r"\b(no|not|none|never|if|once|when|after|until|unless|whether|since|because|already|that|which"
    r"|would|should|could|may|might|must|seems|appears|as)\b|n['\u2019]t|\?",
    re.I,
)
_OBJECTION = re.compile(
    r"\b(that['\u2019]?s (not|wrong|incorrect)|not what i|i (already |just )?(said|told you)"
    r"|you (made a mistake|got it wrong|didn['\u2019]t)|unacceptable|ridiculous|useless)\b",
    re.I,
)
_SENTENCE_END = re.compile(r"(?<=[.!?\n])\s")
_VALUE = re.compile(r"""[^\s"'(),:;]*[\d@][^\s"'(),:;]*(?<!\.)|(?<!\w)(["'`]).{0,60}?\1(?!\w)""")
_BLANKS = re.compile(r"…([\s,]*…)+")


def is_error(result: str) -> bool:
    """Return whether a tool's result reports an error, as "Board not valid." does."""
    return reads_as_failure(result) or bool(
        len(result) <= _SHORT_RESULT and _COMPLAINT.match(result)
    )


def is_empty(result: str) -> bool:
    """Return whether a tool's result says that nothing was found, as "[]" does."""
    return len(result) <= _SHORT_RESULT and bool(_NOTHING.fullmatch(result))


@lru_cache(maxsize=4096)
def is_lookup(tool: str) -> bool:
    """Return whether a tool's name says that it only reads, as "orders.get_details" does."""
    return not _READING_VERBS.isdisjoint(words_in(tool))


def claims_success(reply: str) -> bool:
    """Return whether a reply states plainly that something was changed: "I have booked it."."""
    sentences = _SENTENCE_END.split(reply) if _CLAIM.search(reply) else ()
    return any(_CLAIM.search(part) and not _HEDGE.search(part) for part in sentences)


def objects(text: str) -> bool:
    """Return whether a user corrects the agent or complains, as in "That's not what I said"."""
    return bool(_OBJECTION.search(text))


def error_pattern(result: str, values: Iterable[str]) -> str:
    """Return an error's text with "…" for its ids, numbers and the call's own `values`.

    "Error: order #W17 not found" and "Error: order #W52 not found" then count as one error.
    """
    lines = result[-2000:].strip().splitlines() if result.startswith("Traceback") else ()
    text = " ".join((lines[-1] if lines else result[: 3 * _ERROR_LENGTH]).split())
    if text.startswith("{"):  # In JSON, the quotation marks are around the error's own words.
        text = re.sub(r'[{}"]', "", text)
    for value in sorted(values, key=len, reverse=True):
        if len(value) > 2 and value in text:
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "…", text)
    return _BLANKS.sub("…", _VALUE.sub("…", text))[:_ERROR_LENGTH].strip()
