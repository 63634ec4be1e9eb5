"""What an analysis found, and its forms: text for the terminal, CSV and HTML."""

from __future__ import annotations

import csv
import io
from typing import Literal

from agentguard._internal.terminal import aligned
from agentguard.messages import Record

Status = Literal["finished", "unfinished", "handed off", "ongoing", "waiting", "unknown"]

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
    """The real outcome, if one was given."""
    escalations: int = 0
    confidence: float | None = None
    """The guard's lowest confidence in a guarded step."""
    tree: dict[str, float | None] | None = None
    work_left: str | None = None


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
    """How one goal's completion rate and number of conversations changed between two sides."""

    goal: int | None
    """None for all conversations together."""
    name: str
    before: Rate | None
    after: Rate | None
    counts: tuple[int, int]
    change: tuple[float, float, float] | None
    """The change in the completion rate, and the two ends of its 95% interval (Newcombe's)."""
    dropped: bool
    appeared: bool


class Comparison(Record):
    """The differences between two periods or versions, which `before` and `after` name."""

    before: str
    after: str
    differences: list[Difference]


class Analysis(Record):
    """The result of `analyze`. Print it for a table of the goals."""

    version: Literal[1] = 1
    created: float
    embedder: str
    goal_method: str
    completion_method: str
    completion: Rate | None
    completion_f1: float | None
    """How well the "learned" method tells whole conversations from cut-off copies."""
    stability: float | None = None
    """The mean adjusted Rand index between these goals and those of other seeds."""
    notes: list[str]
    alerts: list[str]
    comparison: Comparison | None = None
    goals: list[GoalSummary]
    """Ordered by how many conversations are unfinished or known to have failed, most first."""
    conversations: list[Finding]

    def __str__(self) -> str:
        finished = f", {self.completion} finished" if self.completion else ""
        found = f"{len(self.goals)} goal{'s' * (len(self.goals) != 1)}"
        lines = [f"{len(self.conversations):,} conversations, {found}{finished}", "", self._table()]
        if len(self.goals) > _SHOWN_GOALS:
            lines.append(f"and {len(self.goals) - _SHOWN_GOALS} more: see --json or --html.")
        if self.comparison:
            rows = [["finished", self.comparison.before, self.comparison.after, "points (95%)"]]
            for d in self.comparison.differences[:_SHOWN_GOALS]:
                change = (
                    "{:+.0f} ({:+.0f} to {:+.0f})".format(*(100 * x for x in d.change))
                    if d.change
                    else "-"
                )
                rows.append([d.name, str(d.before or "-"), str(d.after or "-"), change])
            lines += ["", aligned(rows)]
        stability = (
            [] if self.stability is None else [f"Stability across seeds: {self.stability:.2f}."]
        )
        remarks = [[remark] for remark in (*stability, *self.notes, *self.alerts)]
        return "\n".join([*lines, "", aligned(remarks)]).rstrip()

    def _table(self) -> str:
        has_outcomes = any(goal.success for goal in self.goals)
        rates = ["finished (95%)", *["succeeded (95%)"] * has_outcomes]
        counted = ["unfinished", "handed off", "likely failed", "escalations"]
        rows = [["goal", "", "conversations", *rates, *counted]]
        for goal in self.goals[:_SHOWN_GOALS]:
            name = goal.name + " (new)" * goal.is_new
            shares = [share or "-" for share in (goal.completion, goal.success)[: len(rates)]]
            counts = goal.unfinished, goal.handed_off, goal.likely_failures, goal.escalations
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
