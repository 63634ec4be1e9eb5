"""What the user says about the files, where their content does not show it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from agentguard.errors import InputError
from agentguard.traces.dialects import role_of

MEANINGS = (
    *("id", "messages", "role", "text", "request", "reply", "time", "version"),
    *("message_id", "parent"),
)
"""What a field can be named as with --column."""


@dataclass(frozen=True)
class Options:
    """The options of an import.

    Attributes:
        columns: The column, or the dotted path into a record, that holds each of MEANINGS.
        roles: The role that each unusual name stands for, such as {"Kunde": "user"}.
        day_first: Whether a date such as 01/02/2026 has its day first.
        encoding: The encoding of text files that are not Unicode, such as "cp1252".
        shared_ids: Whether a numbered id means the same conversation in every table.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    roles: Mapping[str, str] = field(default_factory=dict)
    day_first: bool | None = None
    encoding: str | None = None
    shared_ids: bool = False

    def __post_init__(self) -> None:
        for name in self.columns.keys() - MEANINGS:
            raise InputError(f"No column means {name!r}: use {', '.join(MEANINGS)}.")
        for role in self.roles.values():
            if role_of(role) in (None, "call"):
                raise InputError(f"{role!r:.40} is no role: use user, assistant, system or tool.")
