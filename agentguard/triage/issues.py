"""An issue is one recurring problem of an agent. This module counts, ranks and describes issues."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from pydantic import computed_field

from agentguard.messages import Record
from agentguard.triage.kinds import KINDS
from agentguard.triage.tally import NO_REQUEST

PERIODS = 12
"""The number of equal periods that a trend is counted in."""
EXAMPLES = 3

_SHORTEST_SPAN = 2 * 3600
"""Conversations that have no dates get the time of their import, which is no trend."""
_SIGNIFICANT_Z = 2.58
_SHOWN_GOALS = 3
_FEWEST_OUTCOMES = 5
_LEAST_WEIGHT = 1


class Pattern(Record):
    """What an issue is, without any count. This is what a store keeps.

    Attributes:
        kind: A key of `KINDS`, such as "tool_error".
        tool: The tool that it is about, if any.
        detail: The error's text, the rule's or the argument's name, or the goal's id.
        cause: Why it happens, as judged by a language model that read the examples.
        fix: What that model suggests.
        judged_by: That model's name.
        judged_from: The ids of the conversations that the model read.
    """

    kind: str
    tool: str = ""
    detail: str = ""
    cause: str | None = None
    fix: str | None = None
    judged_by: str | None = None
    judged_from: list[str] = []


class Example(Record):
    """A conversation that shows an issue, and the index of the message at which it does."""

    conversation: str
    message: int


class IssueGoal(Record):
    """A goal, and how many of its conversations have an issue."""

    id: int
    name: str
    conversations: int


class Issue(Pattern):
    """A recurring problem, with how often it occurs and where to see it.

    Attributes:
        title: What happens, in one sentence.
        conversations: How many conversations have it.
        share: Their share of all analysed conversations.
        known: How many of them have a known outcome.
        failed: How many of them are known to have failed.
        others_failed: The share that failed, of all other conversations with a known outcome.
        weight: An estimate of the failures that it accounts for. Issues are ranked by this.
        series: Its conversations in each of 12 equal periods. It is empty if there are no dates.
        trend: How its share changed from the first six periods to the last six.
        goals: The three goals in which it occurs most.
    """

    id: str
    title: str
    conversations: int
    share: float
    known: int
    failed: int
    others_failed: float | None
    weight: float
    series: list[int]
    trend: Literal["rising", "falling", "steady"] | None
    goals: list[IssueGoal]
    examples: list[Example] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def evidence(self) -> str:
        """How common and how harmful the issue is, in one to three sentences."""
        share = f"{self.share:.0%}" if self.share >= 0.01 else "under 1%"
        plural = "s" * (self.conversations != 1)
        text = f"This concerns {self.conversations:,} conversation{plural} ({share})"
        if self.goals and self.kind != "failing_goal":
            top = self.goals[0]
            if top.id != NO_REQUEST and 3 * top.conversations >= self.conversations:
                count = "all" if top.conversations == self.conversations else top.conversations
                text += f", {count} of them with the goal “{top.name}”"
        text += "."
        if self.known >= min(_FEWEST_OUTCOMES, self.conversations):
            some = "" if self.known == self.conversations else " with a known outcome"
            text += f" {self.failed:,} of the {self.known:,}{some} failed"
            others = self.others_failed
            text += "." if others is None else f", against {others:.0%} of the others."
        return text + f" It is {self.trend}." * (self.trend in ("rising", "falling"))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def advice(self) -> str:
        """The fix that a model suggested or, without one, the usual first step for this kind."""
        return self.fix or KINDS[self.kind].advice


class Cell(NamedTuple):
    """The conversations of one goal and one period that have an issue, added up.

    With an empty `issue`, it adds up all the conversations of the period instead.
    """

    issue: str
    goal: int
    period: int
    conversations: int
    succeeded: int
    failed: int
    weight: float


class Timeline(NamedTuple):
    """The time from the first conversation to the last, cut into `PERIODS` equal periods."""

    start: float
    end: float

    @property
    def width(self) -> float:
        """The length of a period in seconds."""
        return (self.end - self.start + 1) / PERIODS

    def period_of(self, time: float) -> int:
        """Return the number of the period that a time falls in, from 0."""
        return int((time - self.start) // self.width)


def rank_issues(
    patterns: Mapping[str, Pattern],
    cells: Iterable[Cell],
    timeline: Timeline,
    goal_names: Mapping[int, str],
) -> list[Issue]:
    """Return the issues that occur in `cells`, the one that accounts for most failures first."""
    by_issue: defaultdict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        by_issue[cell.issue].append(cell)
    everything = _Totals(by_issue.pop("", []))
    has_dates = timeline.end - timeline.start >= _SHORTEST_SPAN
    issues = []
    for id in by_issue.keys() & patterns.keys():
        pattern, own = patterns[id], _Totals(by_issue[id])
        goals = [
            IssueGoal(id=goal, name=goal_names.get(goal, ""), conversations=count)
            for goal, count in sorted(own.goals.items(), key=lambda pair: (-pair[1], pair[0]))
        ]
        # A goal can be renamed or merged after the analysis, so its name is never stored here.
        detail = goals[0].name if pattern.kind == "failing_goal" else pattern.detail
        others = everything.known - own.known
        issue = Issue(
            **pattern.model_dump(),
            id=id,
            title=KINDS[pattern.kind].title.format(tool=pattern.tool, detail=detail),
            conversations=own.count,
            share=own.count / max(everything.count, own.count),
            known=own.known,
            failed=own.failed,
            others_failed=(everything.failed - own.failed) / others if others > 0 else None,
            weight=round(own.weight, 2),
            series=own.series if has_dates else [],
            trend=_trend(own.series, everything.series) if has_dates else None,
            goals=goals[:_SHOWN_GOALS],
        )
        issues.append(issue)
    return sorted(issues, key=lambda issue: (-issue.weight, -issue.conversations, issue.id))


def fix_first(issues: Iterable[Issue]) -> list[Issue]:
    """Return the first three of the ranked issues, without any that seem to do no harm."""
    return [issue for issue in issues if issue.weight >= _LEAST_WEIGHT][:3]


class _Totals:
    def __init__(self, cells: list[Cell]) -> None:
        self.goals: Counter[int] = Counter()
        self.series = [0] * PERIODS
        for cell in cells:
            self.goals[cell.goal] += cell.conversations
            self.series[min(max(cell.period, 0), PERIODS - 1)] += cell.conversations
        self.count = self.goals.total()
        self.failed = sum(cell.failed for cell in cells)
        self.known = self.failed + sum(cell.succeeded for cell in cells)
        self.weight = math.fsum(cell.weight for cell in cells)


def _trend(own: list[int], everything: list[int]) -> Literal["rising", "falling", "steady"] | None:
    """Compare an issue's share of the traffic in the two halves, by a two-proportion z-test."""
    half = PERIODS // 2
    before, after = sum(everything[:half]), sum(everything[half:])
    if not (before and after):
        return None
    share = min(sum(own) / (before + after), 1)
    error = math.sqrt(share * (1 - share) * (1 / before + 1 / after))
    change = sum(own[half:]) / after - sum(own[:half]) / before
    if abs(change) <= _SIGNIFICANT_Z * error:
        return "steady"
    return "rising" if change > 0 else "falling"
