"""A step's profile: what the guard did with each tool and why, without any content.

Most steps share their profile with many others, so the report can count steps by profile and never
read a decision.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from hashlib import blake2b
from typing import Literal, NamedTuple

from sqlalchemy import Connection, select

from agentguard.messages import Action
from agentguard.risk import Decision
from agentguard.store.database import rows_in, upsert
from agentguard.store.schema import profiles

TEXT = "(text)"
"""Stands for the tool of a guarded action that calls none."""
UNREADABLE = "(unreadable name)"
NOT_RECORDED = "(not recorded)"
"""Stands for a signal in a step of the first release, which did not name its signals."""

_TOOL_NAME = re.compile(r"[\w.:/ -]{1,128}")


class Part(NamedTuple):
    """What became of a step's writes: of all of them, of one tool's, or of those one signal named.

    Attributes:
        outcome: As in `Decision`, or "withdrawn" if the model was sent back and did otherwise.
        retried: Whether the model was sent back over these writes.
        reviewed: Where these writes stand among the calls that a reviewer was asked about.
        is_whole: Whether these are all of the step's writes, so that an audit's label is theirs.
    """

    kind: Literal["all", "tool", "signal"]
    name: str
    outcome: str
    retried: bool
    reviewed: tuple[int, ...]
    is_whole: bool


class Profile(NamedTuple):
    """What the report needs to know of a step. A step that proposed no write has no parts."""

    observed: bool
    audit_rate: float | None
    parts: tuple[Part, ...]


def profile_of(decision: Decision) -> Profile:
    """Return the profile of the step that ended in this decision."""
    has_write = decision.guarded or decision.escalate or decision.attempts
    parts = tuple(_parts(decision)) if has_write else ()
    return Profile(decision.observed is not None, decision.audit_rate, parts)


def write_positions(decision: Decision) -> set[int]:
    """Return the positions of the calls that were guarded or stopped. A text has position 0."""
    calls = decision.action.tool_calls
    found = {at for at, call in enumerate(calls) if call.name in decision.schemas}
    found.update(decision.calls_to_review, decision.blocked_calls, *decision.objections.values())
    is_watched = decision.guarded or decision.escalate
    return found or set(range(len(calls) or 1) if is_watched else ())


def _parts(decision: Decision) -> Iterator[Part]:
    writes, names = write_positions(decision), _tool_names(decision.action)
    objections = {name: set(calls or writes) for name, calls in decision.objections.items()}
    if decision.escalate and not objections:
        objections[NOT_RECORDED if decision.pinned else "confidence"] = writes
    stopped = set[int]().union(*objections.values())
    asked = decision.calls_to_review or (sorted(stopped) if decision.outcome == "ask" else [])

    def part(kind: Literal["all", "tool", "signal"], name: str, own: set[int], again: bool) -> Part:
        reviewed = tuple(index for index, at in enumerate(asked) if at in own)
        if reviewed:
            outcome = "ask"
        elif own.intersection(decision.blocked_calls):
            outcome = "block"
        elif decision.outcome == "retry" and own & stopped:
            outcome, again = "retry", True
        else:
            # No call of an action runs while the model is sent back.
            outcome = "run" if own and decision.outcome != "retry" else "withdrawn"
        return Part(kind, name, outcome, again, reviewed, own == writes)

    yield part("all", "", writes, bool(decision.attempts))
    retried_tools = {
        _tool_names(attempt.action)[at]
        for attempt in decision.attempts
        for calls in attempt.objections.values()
        for at in calls or [0]
    }
    for tool in sorted(retried_tools | {names[at] for at in writes}):
        yield part("tool", tool, {at for at in writes if names[at] == tool}, tool in retried_tools)
    retried_by = {name for attempt in decision.attempts for name in attempt.objections}
    for signal in sorted(retried_by | objections.keys()):
        yield part("signal", signal, objections.get(signal, set()), signal in retried_by)


def _tool_names(action: Action) -> list[str]:
    # Profiles outlive their conversations, and a broken call's name can be any text at all.
    names = [call.name for call in action.tool_calls]
    return [name if _TOOL_NAME.fullmatch(name) else UNREADABLE for name in names] or [TEXT]


@lru_cache(maxsize=4096)
def _id_of(profile: Profile) -> int:
    return int.from_bytes(blake2b(repr(profile).encode(), digest_size=7).digest())


def add_profiles(connection: Connection, decisions: Iterable[Decision]) -> list[int]:
    """Store the profiles of these decisions unless they are known, and return their ids."""
    found = list(map(profile_of, decisions))
    # One order for all writers prevents deadlocks.
    rows = [{"id": _id_of(profile), "body": profile} for profile in sorted(set(found), key=_id_of)]
    upsert(connection, profiles, rows, keep=True)
    return list(map(_id_of, found))


def read_profiles(connection: Connection, ids: Iterable[int]) -> dict[int, Profile]:
    """Return the profiles with these ids."""
    return {
        id: Profile(observed, rate, tuple(Part._make(part) for part in parts))
        for id, (observed, rate, parts) in rows_in(connection, select(profiles), profiles.c.id, ids)
    }
