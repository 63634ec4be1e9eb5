"""What a backtest found: each call's result, and the counts for each tool, rule and signal."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

from pydantic import Field

from agentguard._internal.terminal import aligned, printable
from agentguard.messages import Record, ToolCall
from agentguard.risk.decision import Outcome
from agentguard.risk.rules import UNCHECKED, Rule
from agentguard.risk.signals import Signal
from agentguard.traces import Masker

EXAMPLES = 3
_WIDTH = 240
_OUTCOMES = {"retry": "sent back to the model", "ask": "held for a person", "block": "blocked"}


class CheckedCall(Record):
    """One logged call, and what the guard would have done with it.

    Attributes:
        conversation: The conversation's id.
        message: The position of the assistant message in the conversation, from 0.
        position: The position of the call in that message, from 0.
        call: The call.
        outcome: What would have happened to the call. Anything but "run" stops it.
        objections: The signals that stop the call.
        correct: The call's label, if it has one.
        failed: Whether the tool answered the call with an error.
    """

    conversation: str
    message: int
    position: int
    call: ToolCall
    outcome: Outcome
    objections: list[Signal]
    correct: bool | None = None
    failed: bool = False


class Count(Record):
    """How many of some calls would have been stopped."""

    stopped: int
    of: int

    def __str__(self) -> str:
        if not self.of:
            return "-"
        share = self.stopped / self.of
        shown = "under 1%" if 0 < share < 0.01 else f"{share:.0%}"
        return f"{self.stopped:,} of {self.of:,} ({shown})"


class Tally(Record):
    """What one tool, rule or signal would have stopped.

    Attributes:
        calls: Among all the calls that it applies to.
        wrong: Among the calls labelled wrong. These are the catches.
        right: Among the calls labelled right. These are the false alarms.
        failed: Among the calls that the tool answered with an error. This needs no labels.
        unchecked: How many were stopped because a rule could not be evaluated.
        examples: A few stopped calls, of as many kinds as possible, with credentials masked.
    """

    calls: Count
    wrong: Count
    right: Count
    failed: Count
    unchecked: int
    examples: list[CheckedCall]

    @classmethod
    def of(cls, calls: Sequence[CheckedCall], signal: str | None = None) -> Tally:
        """Count what the signal of this name stops or, by default, what anything stops."""
        stopped = [call for call in calls if call.outcome != "run"]
        if signal is not None:
            stopped = [
                call.model_copy(update={"objections": own})
                for call in stopped
                if (own := [s for s in call.objections if s.name == signal])
            ]

        def count(among: Callable[[CheckedCall], bool]) -> Count:
            return Count(stopped=sum(map(among, stopped)), of=sum(map(among, calls)))

        return cls(
            calls=count(lambda call: True),
            wrong=count(lambda call: call.correct is False),
            right=count(lambda call: call.correct is True),
            failed=count(lambda call: call.failed),
            unchecked=sum(map(_is_unchecked, stopped)),
            examples=_examples(stopped),
        )

    def describe(self) -> list[str]:
        """Return the counts as a sentence, and then two lines for each example."""
        parts = [
            f"{count} {name}"
            for name, count in (
                ("calls", self.calls),
                ("wrong calls", self.wrong),
                ("right calls", self.right),
                ("calls that failed", self.failed),
            )
            if count.of
        ]
        summary = f"Stops {', '.join(parts)}." if parts else "The traces hold no call to check."
        return [summary, *(line for example in self.examples for line in _shown(example))]


class Backtest(Record):
    """What a configuration would have stopped in logged conversations.

    Attributes:
        conversations: How many conversations were read.
        total: The counts over all calls.
        outcomes: How many calls would have run, been retried, been held and been blocked.
        tools: The counts for each tool.
        rules: The counts for each rule, among the calls that it covers.
        signals: The counts for each other signal that stopped something.
        unmatched_labels: How many labels name no logged call.
        calls: Every call's result. The JSON form leaves these out.
    """

    version: Literal[1] = 1
    conversations: int
    total: Tally
    outcomes: dict[Outcome, int]
    tools: dict[str, Tally]
    rules: dict[str, Tally]
    signals: dict[str, Tally]
    unmatched_labels: int = 0
    calls: list[CheckedCall] = Field([], exclude=True, repr=False)

    @classmethod
    def of(
        cls,
        calls: Sequence[CheckedCall],
        rules: Iterable[Rule],
        conversations: int,
        unmatched_labels: int = 0,
    ) -> Backtest:
        """Count the results of single calls."""
        by_tool = defaultdict(list)
        for call in calls:
            by_tool[call.call.name].append(call)
        by_rule = {}
        for rule in rules:
            covered = [call for tool in by_tool if rule.covers(tool) for call in by_tool[tool]]
            by_rule[rule.name] = Tally.of(covered, rule.signal_name)
        names = {signal.name for call in calls for signal in call.objections}
        return cls(
            conversations=conversations,
            total=Tally.of(calls),
            outcomes=Counter(call.outcome for call in calls),
            tools={tool: Tally.of(by_tool[tool]) for tool in sorted(by_tool)},
            rules=by_rule,
            signals={n: Tally.of(calls, n) for n in sorted(names) if not n.startswith("rule:")},
            unmatched_labels=unmatched_labels,
            calls=list(calls),
        )

    def __str__(self) -> str:
        calls = self.total.calls
        fates = [f"{n:,} {_OUTCOMES[name]}" for name, n in self.outcomes.items() if name != "run"]
        sections = [
            f"The guard would have stopped {calls.stopped:,} of {calls.of:,} calls in "
            f"{self.conversations:,} conversations{': ' if fates else ''}{', '.join(fates)}.",
            self._table("tool", {**self.tools, "(all)": self.total}),
        ]
        for kind, tallies in (("rule", self.rules), ("signal", self.signals)):
            sections += [self._table(kind, tallies)] if tallies else []
        for name, tally in (*self.rules.items(), *self.signals.items()):
            if tally.examples:
                lines = (f"  {line}" for example in tally.examples for line in _shown(example))
                sections.append("\n".join([f"Stopped by {printable(name)}:", *lines]))
        if self.unmatched_labels:
            sections.append(f"Labels that name no logged call: {self.unmatched_labels:,}.")
        return "\n\n".join(sections)

    def _table(self, kind: str, tallies: Mapping[str, Tally]) -> str:
        columns = {"stopped": "calls"}
        if self.total.wrong.of or self.total.right.of:
            columns |= {"of wrong calls": "wrong", "of right calls": "right"}
        if self.total.failed.of:
            columns["of calls that failed"] = "failed"
        rows = [[kind, *columns, "could not be checked" * (kind == "rule")]]
        for name, tally in tallies.items():
            counts = (str(getattr(tally, field)) for field in columns.values())
            rows.append([name, *counts, f"{tally.unchecked:,}" * (kind == "rule")])
        return aligned(rows)


def _is_unchecked(call: CheckedCall) -> bool:
    return bool(call.objections) and all(signal.kind == UNCHECKED for signal in call.objections)


def _examples(stopped: Iterable[CheckedCall]) -> list[CheckedCall]:
    """Take one of each label, checked and unchecked, before a second of any."""
    seen: Counter[object] = Counter()
    ranked = []
    for call in stopped:
        kind = call.correct, _is_unchecked(call)
        ranked.append((seen[kind], call))
        seen[kind] += 1
    return [_masked(call) for _, call in sorted(ranked, key=lambda pair: pair[0])[:EXAMPLES]]


def _masked(example: CheckedCall) -> CheckedCall:
    """Traces from files are not masked, but a report gets saved and passed around."""
    masker = Masker.of(None)
    objections = [
        signal.model_copy(update={"message": masker.text(signal.message)})
        for signal in example.objections
    ]
    return example.model_copy(update={"call": masker.call(example.call), "objections": objections})


def _shown(example: CheckedCall) -> list[str]:
    notes = [f"message {example.message}"]
    notes += {True: ["labelled right"], False: ["labelled wrong"], None: []}[example.correct]
    notes += ["the tool failed"] * example.failed
    call = textwrap.shorten(str(example.call), _WIDTH, placeholder=" ...")
    reason = " ".join(signal.message for signal in example.objections)
    lines = [f"{example.conversation} ({', '.join(notes)}): {call}", f"  {reason}"]
    return list(map(printable, lines))
