"""Whether single logged calls were right, as a file of labels says."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.traces.files.sheets import cell_id
from agentguard.traces.formats.labels import read_facts, truth
from agentguard.traces.formats.rows import CONVERSATION_IDS

_SPELLINGS = {
    "conversation": f"{CONVERSATION_IDS} id",
    "message": "message",
    "call": "call",
    "correct": "correct right label",
}


class CallKey(NamedTuple):
    """Names one logged call. Both positions count from 0."""

    conversation: str
    message: int
    call: int = 0


CallLabels = Mapping[CallKey, bool]
"""True for a call that was right, and False for one that was wrong."""


def read_labels(path: str | os.PathLike[str]) -> dict[CallKey, bool]:
    """Read a CSV or JSON file with the columns `conversation`, `message`, `call` and `correct`.

    Without `call`, a row is about its message's first call.

    Raises:
        InputError: A row cannot be read, or two rows contradict each other.
    """
    labels: dict[CallKey, bool] = {}

    def label(row: Json) -> tuple[CallKey, bool]:
        positions = (_position(value) for value in (row["message"], row.get("call") or 0))
        key, correct = CallKey(cell_id(str(row["conversation"])), *positions), truth(row["correct"])
        if labels.get(key, correct) != correct:
            raise InputError("an earlier row gives this call the opposite label")
        return key, correct

    needed = ("conversation", "message", "correct")
    for key, correct in read_facts(os.fspath(path), _SPELLINGS, needed, label):
        labels[key] = correct
    return labels


def _position(value: object) -> int:
    if not (text := cell_id(str(value))).isdecimal():
        raise InputError(f"{value!r:.40} is not a position: count from 0")
    return int(text)
