"""Deciding logged steps again, without running any tool."""

from __future__ import annotations

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from agentguard import Action, Guard, InputError, ToolCall
from agentguard._internal.terminal import aligned
from agentguard.messages import Record, Toolbox, text_of
from agentguard.models import Prompt, Sample
from agentguard.selection import Reader
from agentguard.store import temporary_store

logger = logging.getLogger("agentguard")

_TOO_LONG = re.compile(r"context.(length|size|window)|too (long|large)", re.IGNORECASE)


class Step(NamedTuple):
    messages: list[Any]
    """The whole conversation."""
    position: int
    tools: list[Any]


class Replayed(Record):
    steps: int
    skipped: int
    """Steps that the model cannot read, such as those longer than its context."""
    changed: int
    """Steps with another action than the logged one. A reply in other words is no change."""
    escalated: int
    escalated_by_tool: dict[str, int]
    tokens: int
    median_seconds: float


class Replay(Record):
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
        return aligned(rows)


def read_steps(path: Path, tools: list[Any] | None = None) -> list[Step]:
    """From any format that can be imported. Tools that it does not list are inferred."""
    conversations = list(_conversations(path))
    inferred: dict[str, dict[str, Any]] = {}
    for call in (
        c for conversation in conversations for m in conversation["messages"] for c in _calls(m)
    ):
        inferred.setdefault(call.name, {}).update({name: {} for name in call.arguments})
    fallback = tools or [
        {"name": n, "parameters": {"type": "object", "properties": p}} for n, p in inferred.items()
    ]
    steps = [
        Step(conversation["messages"], position, conversation.get("tools") or fallback)
        for conversation in conversations
        for position, message in enumerate(conversation["messages"])
        if position and message["role"] == "assistant"
    ]
    if not steps:
        raise InputError(f"{path} holds no assistant message that follows another message.")
    return steps


def _conversations(path: Path) -> Iterator[dict[str, Any]]:
    with temporary_store() as store:
        report = store.import_files(path, redact="none")
        for fault in report.faults:
            cure = " Options go to `agentguard import`, whose export can be replayed."
            raise InputError(f"Cannot read {fault}.{cure if '--' in fault.reason else ''}")
        yield from (conversation.to_json() for conversation in store.conversations())


def _calls(message: Any) -> list[ToolCall]:
    functions = (call["function"] for call in message.get("tool_calls") or ())
    return [ToolCall.from_json(f["name"], f.get("arguments") or "") for f in functions]


def estimate(steps: Sequence[Step], policies: int, k: int) -> str:
    characters, measured = 0, None
    for step in steps:
        if step.messages is not measured:  # A conversation's steps follow one another.
            measured = step.messages
            sizes = list(accumulate(len(json.dumps(part)) for part in (step.tools, *measured)))
        characters += sizes[step.position]
    tokens = characters // 4 * policies
    return (
        f"{len(steps) * policies:,} decisions will read about {tokens:,} prompt tokens, "
        f"and up to {k} times that on a server that gives one sample a request."
    )


def replay(
    steps: Sequence[Step],
    guard: Guard,
    policies: Sequence[Any],
    progress: Callable[[Sequence[Step]], Iterable[Step]] = iter,
) -> Replay:
    guards = {policy.name: guard.replace(policy=policy) for policy in policies}
    results = {name: _Tally() for name in guards}
    for step in progress(steps):
        reader, logged = (
            guard.reader(Prompt(step.messages, Toolbox(step.tools))),
            step.messages[step.position],
        )
        before = _meaning(reader, Action(text=text_of(logged), tool_calls=_calls(logged)))
        for name, deciding in guards.items():
            tally = results[name]
            try:
                decision = deciding.decide(step.messages[: step.position], step.tools)
            except Exception as error:
                if not _is_unreadable(error):
                    raise
                logger.warning("A step was skipped: %s", error)
                tally.skipped += 1
                continue
            calls = decision.action.tool_calls
            tally.changed += _meaning(reader, decision.action) != before
            tally.tokens += decision.usage.tokens
            tally.seconds.append(decision.usage.seconds)
            if decision.escalate:
                tally.escalated += 1
                tally.by_tool.update(
                    {calls[i].name for i in decision.calls_to_review} or {"(text)"}
                )
    return Replay(results={name: tally.result() for name, tally in results.items()})


def _is_unreadable(error: Exception) -> bool:
    is_refused = getattr(error, "status_code", None) in (400, 413, 422)
    return isinstance(error, InputError) or (is_refused and bool(_TOO_LONG.search(str(error))))


def _meaning(reader: Reader, action: Action) -> object:
    """All replies mean the same here."""
    given = Action(text=action.content, tool_calls=action.tool_calls)
    proposal = reader.read(Sample(action.content, action=given))
    return None if proposal.is_reply else proposal.key


class _Tally:
    def __init__(self) -> None:
        self.skipped = self.changed = self.escalated = self.tokens = 0
        self.seconds: list[float] = []
        self.by_tool: Counter[str] = Counter()

    def result(self) -> Replayed:
        return Replayed(
            steps=len(self.seconds),
            skipped=self.skipped,
            changed=self.changed,
            escalated=self.escalated,
            escalated_by_tool=dict(self.by_tool.most_common()),
            tokens=self.tokens,
            median_seconds=median(self.seconds or [0]),
        )
