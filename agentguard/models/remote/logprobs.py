"""Reading log-probabilities in OpenAI's shape, and discarding those that are no evidence."""

from __future__ import annotations

import codecs
import json
from collections.abc import Mapping, Sequence
from typing import Any

from agentguard.messages import Action
from agentguard.models.protocol import PLACEHOLDER_LOGPROB, Sample, Token

_ROUNDING = 1e-3


def sample_from(
    action: Action,
    entries: Sequence[Mapping[str, Any]] | None,
    *,
    finished: bool,
    thought: bool,
    native: Any,
) -> Sample:
    """Return a provider's answer as a sample. `entries` are its log-probabilities.

    `thought` says that the model reasoned, whether or not the tokens show it. Broken characters
    in `action` are replaced in place.
    """
    # JSON can carry half a character, which could be neither stored nor sent on.
    action.text = action.text.encode(errors="replace").decode()
    if fields := action.provider_fields:
        action.provider_fields = json.loads(
            json.dumps(fields, ensure_ascii=False).encode(errors="replace")
        )
    tokens = _tokens(entries or ())
    text = "".join([token.text for token in tokens]) if tokens else action.text
    return Sample(text, tokens, finished, action, hidden_thoughts=thought, native=native)


def _tokens(entries: Sequence[Mapping[str, Any]]) -> list[Token]:
    if not all(map(_is_measured, entries)):
        return []
    # A character can span tokens, so the bytes are joined and not the strings.
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    tokens = []
    for entry in entries:
        raw = _bytes(entry)
        top = [
            Token(_bytes(other), other.get("token") or "", min(other["logprob"], 0))
            for other in entry.get("top_logprobs") or ()
            if _is_measured(other)
        ]
        top.sort(key=lambda token: -token.logprob)
        tokens.append(Token(raw, decoder.decode(raw), min(entry["logprob"], 0), top))
    return tokens


def _is_measured(entry: Mapping[str, Any]) -> bool:
    """False for the -9999 placeholder, and for the logits that some servers give instead."""
    logprob = entry.get("logprob")
    return isinstance(logprob, int | float) and PLACEHOLDER_LOGPROB < logprob <= _ROUNDING


def _bytes(entry: Mapping[str, Any]) -> bytes:
    raw = entry.get("bytes")
    return (
        bytes(raw) if isinstance(raw, list) else (entry.get("token") or "").encode(errors="replace")
    )
