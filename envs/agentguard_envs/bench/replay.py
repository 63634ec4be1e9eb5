"""Deciding logged steps again, without running any tool."""

from __future__ import annotations

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from statistics import median
from typing import Any

from agentguard import Action, Guard, InputError
from agentguard._internal.terminal import aligned, printable
from agentguard.backtest import LoggedStep
from agentguard.messages import Record, Toolbox
from agentguard.models import Prompt, Sample
from agentguard.selection import Reader

logger = logging.getLogger("agentguard")

_SHOWN_CHANGES = 5
_WIDTH = 200
_TOO_LONG = re.compile(r"context.(length|size|window)|too (long|large)", re.IGNORECASE)


class Change(Record):
    """A logged step that a policy decided otherwise. `message` is its position, from 0."""

    conversation: str
    message: int
    logged: str
    replayed: str


class Replayed(Record):
    """How one policy decided the logged steps."""

    steps: int
    skipped: int
    """Steps that the model cannot read, such as those longer than its context."""
    changed: int
    """Steps whose action differs from the logged one. A reworded reply does not count."""
    changes: list[Change] = []
    escalated: int
    escalated_by_tool: dict[str, int]
    tokens: int
    median_seconds: float


class Replay(Record):
    """The result of a replay, for each policy by name."""

    results: dict[str, Replayed]

    def __str__(self) -> str:
        rows = [
            [
                "",
                "steps",
                "skipped",
                "changed",
                "escalated",
                "tokens",
                "median seconds",
                "escalated by tool",
            ]
        ]
        for name, r in self.results.items():
            tools = ", ".join(f"{tool} {count}" for tool, count in r.escalated_by_tool.items())
            counts = map(str, (r.steps, r.skipped, r.changed, r.escalated, r.tokens))
            rows.append([name, *counts, f"{r.median_seconds:.2f}", tools])
        lines = [aligned(rows)]
        for name, result in self.results.items():
            for change in result.changes[:_SHOWN_CHANGES]:
                where = f"{name} changes message {change.message} of {change.conversation}"
                texts = where, f"  from {change.logged}", f"  to   {change.replayed}"
                lines += ["", *(printable(text[:_WIDTH]) for text in texts)]
        return "\n".join(lines)


def estimate(steps: Sequence[LoggedStep], policies: int, k: int) -> str:
    """Return a sentence on how many prompt tokens a replay will read."""
    characters, measured = 0, None
    for step in steps:
        if step.conversation is not measured:  # A conversation's steps follow one another.
            measured = step.conversation
            parts = (step.tools, *measured.messages)
            sizes = list(accumulate(len(json.dumps(part)) for part in parts))
        characters += sizes[step.position]
    tokens = characters // 4 * policies
    return (
        f"{len(steps) * policies:,} decisions will read about {tokens:,} prompt tokens, "
        f"and up to {k} times that on a server that gives one sample a request."
    )


def replay(
    steps: Sequence[LoggedStep],
    guard: Guard,
    policies: Sequence[Any],
    progress: Callable[[Sequence[LoggedStep]], Iterable[LoggedStep]] = iter,
) -> Replay:
    """Have the guard decide each step again under each policy, and compare with the log."""
    guards = {policy.name: guard.replace(policy=policy) for policy in policies}
    results = {name: _Tally() for name in guards}
    for step in progress(steps):
        reader = guard.reader(Prompt(step.messages, Toolbox(step.tools)))
        before = _meaning(reader, step.action)
        for name, deciding in guards.items():
            tally = results[name]
            try:
                decision = deciding.decide(step.messages, step.tools)
            except Exception as error:
                if not _is_unreadable(error):
                    raise
                logger.warning("A step was skipped: %s", error)
                tally.skipped += 1
                continue
            calls = decision.action.tool_calls
            if _meaning(reader, decision.action) != before:
                change = Change(
                    conversation=step.conversation.id,
                    message=step.position,
                    logged=str(step.action),
                    replayed=str(decision.action),
                )
                tally.changes.append(change)
            tally.tokens += decision.usage.tokens
            tally.seconds.append(decision.usage.seconds)
            if decision.escalate:
                tally.escalated += 1
                tally.by_tool.update(
                    {calls[i].name for i in decision.calls_to_review} or {"(text)"}
                )
    return Replay(results={name: tally.result() for name, tally in results.items()})


def _is_unreadable(error: Exception) -> bool:
    is_rejected = getattr(error, "status_code", None) in (400, 413, 422)
    return isinstance(error, InputError) or (is_rejected and bool(_TOO_LONG.search(str(error))))


def _meaning(reader: Reader, action: Action) -> object:
    """Return a key that is equal for equal actions. Every plain reply has the key None."""
    given = Action(text=action.content, tool_calls=action.tool_calls)
    proposal = reader.read(Sample(action.content, action=given))
    return None if proposal.is_reply else proposal.key


class _Tally:
    def __init__(self) -> None:
        self.skipped = self.escalated = self.tokens = 0
        self.changes: list[Change] = []
        self.seconds: list[float] = []
        self.by_tool: Counter[str] = Counter()

    def result(self) -> Replayed:
        return Replayed(
            steps=len(self.seconds),
            skipped=self.skipped,
            changed=len(self.changes),
            changes=self.changes,
            escalated=self.escalated,
            escalated_by_tool=dict(self.by_tool.most_common()),
            tokens=self.tokens,
            median_seconds=median(self.seconds or [0]),
        )
