"""The one form that every trace becomes, and the steps that it is assembled from."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from itertools import takewhile
from operator import attrgetter
from typing import Any, Literal

from agentguard.messages import Json

MAX_ID_LENGTH = 200
_SUFFIX = re.compile(r"~[\da-f]{8}")
_NO_ID = frozenset(
    ["", "-", "null", "none", "nil", "undefined", "nan", "n/a", "#n/a", "<na>", "\\n"]
)


@dataclass(slots=True)
class Conversation:
    id: str
    messages: list[Json]
    """In OpenAI's chat format."""
    extras: Json = field(default_factory=dict)
    """Whatever else its record held, such as `tools`."""
    started: float | None = None
    ended: float | None = None
    """The time of its latest message, in seconds since 1970."""
    version: str | None = None
    """Of the agent."""

    def to_json(self) -> Json:
        known = {
            "started": self.started and iso(self.started),
            "ended": self.ended and iso(self.ended),
            "agent_version": self.version,
        }
        stated = {name: value for name, value in known.items() if value}
        return {"id": self.id, "messages": self.messages, **self.extras, **stated}


@dataclass(slots=True)
class Step:
    """One span, run, row or decision.

    A `model` step has a history and an answer, a `tool` step a call and its result, and a `turn`
    step what a whole run was asked and answered. `said` messages follow the others as they are.
    A `mark` only tells which conversation its trace belongs to.
    """

    id: str
    kind: Literal["model", "tool", "turn", "said", "mark"]
    trace: str = ""
    start: float | None = None
    end: float | None = None
    system: list[Json] = field(default_factory=list)
    inputs: list[Json] = field(default_factory=list)
    outputs: list[Json] = field(default_factory=list)
    session: str | None = None
    tools: list[Any] | None = None
    version: str | None = None
    provisional: bool = False
    """A person may yet change its output."""
    nested: bool = False
    """It has a parent, so its trace may have other steps."""

    def __post_init__(self) -> None:
        # Instructions often hold the time of day, so they take no part in matching histories.
        if self.kind == "model" and (instructions := list(takewhile(_instructs, self.inputs))):
            self.system, self.inputs = instructions, self.inputs[len(instructions) :]

    def copy(self) -> Step:
        """Several times quicker than `replace`."""
        return Step(*_STEP_FIELDS(self))


_STEP_FIELDS = attrgetter(*(field.name for field in fields(Step)))


def _instructs(message: Json) -> bool:
    return message["role"] in ("system", "developer")


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:24]


def plain(text: str) -> str:
    """Text that every database accepts: no NUL, and no half of a surrogate pair."""
    return text.encode(errors="replace").decode().replace("\0", "?")


def as_id(value: object) -> str:
    name = str(value)
    if len(name) <= MAX_ID_LENGTH and (name.isprintable() or name == plain(name)):
        return name
    bare, suffix = split_suffix(name)
    if len(bare) > MAX_ID_LENGTH or bare != plain(bare):
        bare = f"{plain(bare)[: MAX_ID_LENGTH - 25]}~{digest(bare)}"
    return bare + suffix


def stated_id(value: object) -> str | None:
    """Exporters spell out a missing id, and all who lack one must not become one conversation."""
    return None if str(value).strip().lower() in _NO_ID else str(value)


def split_suffix(id: str) -> tuple[str, str]:
    """The id that a conversation came with, and what tells it from others that did too."""
    return (id[:-9], id[-9:]) if "~" in id and _SUFFIX.fullmatch(id[-9:]) else (id, "")
