"""The one form that every trace becomes, and the steps that it is assembled from."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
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
    """A conversation as it is stored, whichever format it came from."""

    id: str
    messages: list[Json]
    """In OpenAI's chat format."""
    extras: Json = field(default_factory=dict)
    """Whatever else its record held, such as `tools`."""
    started: float | None = None
    ended: float | None = None
    """The time of its latest message, in seconds since 1970."""
    version: str | None = None
    """The version of the agent that took part."""

    def to_json(self) -> Json:
        """Return the record that `agentguard export` writes, and that `import` reads back."""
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

    The kind says what `inputs` and `outputs` hold:

    - `model`: the history that a model was sent, and the model's answer.
    - `subagent`: the same, for an agent that runs inside one of the conversation's tool calls.
    - `tool`: one tool call, and its result.
    - `turn`: what a whole agent run was asked, and what the run answered.
    - `said`: messages that are appended as they are, such as a table's row.
    - `mark`: nothing. The step only names the conversation that its trace belongs to.

    `session` is the conversation's id, if the source gave one.
    """

    id: str
    kind: Literal["model", "tool", "turn", "said", "mark", "subagent"]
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
    """Whether a reviewer may still change the output."""
    nested: bool = False
    """Whether the step has a parent span, so that its trace may have other steps."""

    def __post_init__(self) -> None:
        # Instructions often hold the time of day, so they take no part in matching histories.
        if self.kind == "model" and (instructions := list(takewhile(instructs, self.inputs))):
            self.system, self.inputs = instructions, self.inputs[len(instructions) :]

    def copy(self) -> Step:
        """Return a shallow copy. This is several times quicker than `dataclasses.replace`."""
        return Step(*_STEP_FIELDS(self))


_STEP_FIELDS = attrgetter(*(field.name for field in fields(Step)))


def instructs(message: Mapping[str, Any]) -> bool:
    """Return whether a message is a system prompt, under either of its role's names."""
    return message["role"] in ("system", "developer")


def iso(seconds: float) -> str:
    """Write seconds since 1970 as an ISO 8601 time in UTC."""
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def digest(value: Any) -> str:
    """Return a short hash of a JSON value. The order of keys does not count."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:24]


def plain(text: str) -> str:
    """Return text that every database accepts: NUL and lone surrogates become "?"."""
    return text.encode(errors="replace").decode().replace("\0", "?")


def as_id(value: object) -> str:
    """Return an id that can be stored. A long or unprintable id gets a hash as its ending."""
    name = str(value)
    if len(name) <= MAX_ID_LENGTH and (name.isprintable() or name == plain(name)):
        return name
    bare, suffix = split_suffix(name)
    if len(bare) > MAX_ID_LENGTH or bare != plain(bare):
        bare = f"{plain(bare)[: MAX_ID_LENGTH - 25]}~{digest(bare)}"
    return bare + suffix


def stated_id(value: object) -> str | None:
    """Return the id as text, or None for a placeholder such as "NULL" or "undefined"."""
    return None if str(value).strip().lower() in _NO_ID else str(value)


def split_suffix(id: str) -> tuple[str, str]:
    """Split "2~5f0c9a1e" into the original id "2" and the suffix, which may be empty."""
    return (id[:-9], id[-9:]) if "~" in id and _SUFFIX.fullmatch(id[-9:]) else (id, "")
