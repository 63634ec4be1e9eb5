"""What an analysis found, and its forms: text for the terminal, CSV and HTML."""

from __future__ import annotations

import csv
import io
import textwrap
from collections import defaultdict
from typing import ClassVar, Literal

from pydantic import Field, model_validator

from agentguard._internal.terminal import aligned, printable
from agentguard.messages import Json, Record
from agentguard.triage.issues import Issue, fix_first
from agentguard.triage.tally import Tally

Status = Literal["finished", "unfinished", "handed off", "ongoing", "waiting", "unknown"]
RiskMethod = Literal["rank", "calibrated rank", "learned"]

_SHOWN_GOALS = 20
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


class Finding(Record):
    """What the analysis found about one conversation."""

    id: str
    goal: int
    second_goal: int | None = None
    fit: float
    """The cosine between the request and its goal."""
    poor_fit: bool
    status: Status
    complete: bool | None
    """Whether it reached an end, as a hand-off also does. None if that cannot be told yet."""
    p_complete: float | None
    failure_risk: float
    """A rank from 0 to 1 or, if enough outcomes were given, the probability that it failed."""
    signs: list[str]
    """Its signs of failure, such as "tool errors"."""
    success: bool | None = None
    """The real outcome, if one was given. With none, it is False if an audit found a wrong call."""
    escalations: int = 0
    confidence: float | None = None
    """The guard's lowest confidence in a guarded step."""
    tree: dict[str, float | None] | None = None
    work_left: str | None = None
    likely_failed: bool = False
    """It is known to have failed or, if it has no outcome, its risk is high."""


class Rate(Record):
    """A share of `n` conversations, with its 95% interval (Wilson's) from `low` to `high`."""

    value: float
    low: float
    high: float
    n: int

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"


class GoalSummary(Record):
    """The counts and rates of one goal, with some typical requests."""

    id: int
    name: str
    topic: str | None = None
    """The name of the broad topic that this goal shares with similar goals, such as "Card"."""
    is_new: bool
    conversations: int
    unfinished: int
    handed_off: int
    poor_fits: int
    likely_failures: int
    failed: int = 0
    """How many are known to have failed, by an outcome or by an audit."""
    went_wrong: int = 0
    """How many failed, or are unfinished and have no outcome. Goals are ranked by this."""
    health: float | None = None
    """The share that went well: by the outcome where it is known, and otherwise by finishing."""
    completion: Rate | None
    """The share that finished, of those that finished, did not finish or were handed off."""
    success: Rate | None
    escalations: int
    confidence: float | None
    leaf_count: float | None
    best_logprob: float | None
    examples: list[str]
    example_ids: list[str]
    x: float
    y: float
    """`x` and `y` are the goal's place, from 0 to 1, on a map where similar goals are close."""


class Difference(Record):
    """How one goal's rate and number of conversations changed between two sides."""

    goal: int | None
    """None for all conversations together."""
    name: str
    before: Rate | None
    after: Rate | None
    counts: tuple[int, int]
    change: tuple[float, float, float] | None
    """The change in the rate, and the two ends of its 95% interval (Newcombe's)."""
    dropped: bool
    appeared: bool


class Comparison(Record):
    """The differences between two periods or versions, which `before` and `after` name."""

    before: str
    after: str
    differences: list[Difference]
    """The changes in the share that finished."""
    success: list[Difference] = []
    """The changes in the share that succeeded. It is empty unless both sides have outcomes."""

    @property
    def tables(self) -> dict[str, list[Difference]]:
        """The changes in "succeeded", if there are any, and then those in "finished"."""
        both = {"succeeded": self.success, "finished": self.differences}
        return {measure: changes for measure, changes in both.items() if changes}

    def __str__(self) -> str:
        tables = []
        for measure, differences in self.tables.items():
            rows = [[measure, self.before, self.after, "points (95%)"]]
            for d in differences[:_SHOWN_GOALS]:
                points = [100 * share for share in d.change or ()]
                change = "{:+.0f} ({:+.0f} to {:+.0f})".format(*points) if points else "-"
                rows.append([d.name, str(d.before or "-"), str(d.after or "-"), change])
            tables.append(aligned(rows))
        return "\n\n".join(tables)


class Analysis(Record):
    """The result of `analyze`. Print it for the three things to fix first, and the goals."""

    reported_issues: ClassVar[int] = 10
    """The HTML report holds the example conversations of this many issues."""

    version: Literal[1, 2] = 2
    created: float
    embedder: str
    goal_method: str
    completion_method: str
    completion: Rate | None
    completion_f1: float | None
    """How well the "learned" method tells whole conversations from cut-off copies."""
    stability: float | None = None
    """The mean adjusted Rand index between these goals and those found in samples."""
    notes: list[str]
    alerts: list[str]
    comparison: Comparison | None = None
    goals: list[GoalSummary]
    """Ordered by how many conversations went wrong, most first."""
    conversations: list[Finding]
    risk_method: RiskMethod = "rank"
    """What `failure_risk` is. "rank" uses no outcomes. "calibrated rank" is the same order as
    probabilities, and "learned" is a better order that was learned from outcomes."""
    issues: list[Issue] = []
    """The recurring problems, the one that accounts for most failures first."""
    transcripts: dict[str, list[Json]] = Field({}, exclude=True, repr=False)
    """The messages of the examples, by conversation id, for the HTML report. JSON omits them."""

    @model_validator(mode="after")
    def _from_version_1(self) -> Analysis:
        if self.version == 1:
            tallies = defaultdict[int, Tally](Tally)
            for finding in self.conversations:
                tallies[finding.goal][finding.status, finding.success] += 1
            for goal in self.goals:
                own = tallies[goal.id]
                goal.failed, goal.went_wrong = own.with_outcome(False), own.went_wrong
                goal.health = own.health
            self.version = 2
        return self

    @property
    def fix_first(self) -> list[Issue]:
        """The three issues to fix first, or fewer if the others seem to do no harm."""
        return fix_first(self.issues)

    @property
    def tally(self) -> Tally:
        """All the conversations, counted by status and outcome."""
        return Tally((finding.status, finding.success) for finding in self.conversations)

    def __str__(self) -> str:
        finished = f", {self.completion} finished" if self.completion else ""
        found = f"{len(self.goals)} goal{'s' * (len(self.goals) != 1)}"
        figures = self.tally.figures()
        if known := figures["succeeded"] + figures["failed"]:
            finished += f", {figures['failed']:,} failed of {known:,} with a known outcome"
        lines = [f"{len(self.conversations):,} conversations, {found}{finished}", ""]
        lines += [*self._things_to_fix(), self._table()]
        if len(self.goals) > _SHOWN_GOALS:
            lines.append(f"and {len(self.goals) - _SHOWN_GOALS} more: see --json or --html.")
        if self.comparison:
            lines += ["", str(self.comparison)]
        stability = (
            [] if self.stability is None else [f"Stability of the goals: {self.stability:.2f}."]
        )
        remarks = [[remark] for remark in (*stability, *self.notes, *self.alerts)]
        return "\n".join([*lines, "", aligned(remarks)]).rstrip()

    def _things_to_fix(self) -> list[str]:
        lines = ["Fix first:"] if self.fix_first else []
        for number, issue in enumerate(self.fix_first, 1):
            examples = ", ".join(f"{e.conversation} (message {e.message})" for e in issue.examples)
            paragraphs = [f"{issue.title}. {issue.evidence}"]
            paragraphs += [f"A model judges the cause to be: {issue.cause}"] * bool(issue.cause)
            for at, text in enumerate([*paragraphs, issue.advice, f"Examples: {examples}"]):
                first, *rest = textwrap.wrap(
                    printable(text), 97, break_on_hyphens=False, break_long_words=False
                )
                lines += [("   " if at else f"{number}. ") + first, *(f"   {r}" for r in rest)]
            lines.append("")
        return lines

    def _table(self) -> str:
        has_outcomes = any(goal.success for goal in self.goals)
        rates = ["finished (95%)", *["succeeded (95%)"] * has_outcomes]
        counted = ["went wrong", "unfinished", "handed off", "likely failed", "escalations"]
        rows = [["id", "goal", "conversations", *rates, *counted]]
        for goal in self.goals[:_SHOWN_GOALS]:
            name = goal.name + " (new)" * goal.is_new
            shares = [share or "-" for share in (goal.completion, goal.success)[: len(rates)]]
            counts = [goal.went_wrong, goal.unfinished, goal.handed_off]
            counts += [goal.likely_failures, goal.escalations]
            rows.append(
                list(map(str, [goal.id, name, f"{goal.conversations:,}", *shares, *counts]))
            )
        return aligned(rows)

    def to_csv(self) -> str:
        """Return CSV text with a row for each conversation."""
        names, text = {goal.id: goal.name for goal in self.goals}, io.StringIO()
        columns = [name for name in Finding.model_fields if name != "tree"]
        writer = csv.writer(text)
        writer.writerow([*columns, "goal_name"])
        for finding in self.conversations:
            cells = [*(getattr(finding, name) for name in columns), names[finding.goal]]
            writer.writerow(
                _inert("; ".join(cell) if isinstance(cell, list) else cell) for cell in cells
            )
        return text.getvalue()

    def to_html(self) -> str:
        """Return a report as one HTML page that needs no other file."""
        from agentguard.pages import render

        return render("report.html", analysis=self)


def _inert(cell: object) -> object:
    """Quote text that begins like a formula, which a spreadsheet would otherwise run."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA) else cell
