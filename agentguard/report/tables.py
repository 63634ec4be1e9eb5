"""A report laid out as tables of text, which the terminal and the dashboard both show."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from agentguard._internal.terminal import aligned, printable
from agentguard.report.people import BREAK_SECONDS
from agentguard.report.results import Counts, Report, Section
from agentguard.report.summary import counted, duration, likely_misses, money

NO_STEPS = "The guard recorded no step in this period."

_WIDTH = 100
_STOPS = ("Retried", "Held", "Blocked", "Approved", "Edited", "Rejected")
_JUDGED = ("Caught", "False alarms", "Unjudged", "Wrong share")
_VERDICTS = slice(5, 8)


class Table(NamedTuple):
    """A table whose first row is its header, and a note on how to read it."""

    title: str
    rows: list[list[str]]
    note: str


def sections_of(report: Report) -> Iterator[tuple[str, Section, list[Table]]]:
    """Yield the title, the figures and the tables of the enforced steps, and of the observed."""
    if report.enforced:
        yield "Enforced", report.enforced, _tables(report.enforced, has_verdicts=True)
    if report.observed:
        yield "Observed only", report.observed, _tables(report.observed, has_verdicts=False)


def period_of(report: Report) -> str:
    """Return the report's days in words."""
    days = dict.fromkeys(
        f"{day:%d %b %Y}".lstrip("0") for day in (report.since, report.until) if day
    )
    return f"{' to '.join(days)} (UTC)" if days else "all time"


def as_text(report: Report) -> str:
    """Return the whole report for a terminal."""
    agent = f" of {report.agent}" if report.agent else ""
    blocks = [_wrapped(f"The guard's report{agent}, {period_of(report)}")]
    sections = list(sections_of(report))
    for title, section, _ in sections:
        blocks += [f"{title}:"] * (len(sections) > 1) + list(map(_wrapped, section.summary))
    blocks += map(_wrapped, report.notes or [NO_STEPS] * (not sections))
    for title, _, tables in sections:
        for table in tables:
            heading = f"{table.title} ({title.lower()})" if len(sections) > 1 else table.title
            blocks.append(f"{heading}\n{aligned(table.rows)}\n{_wrapped(table.note)}")
    return "\n\n".join(blocks)


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), _WIDTH)


def _tables(section: Section, has_verdicts: bool) -> list[Table]:
    tools = [["Tool", "Writes", *_STOPS, *_JUDGED, "Missed"]]
    named = [*section.tools.items(), *[("All", section.total)] * (len(section.tools) > 1)]
    tools += [[*_cells(name, counts), _missed(counts)] for name, counts in named]
    signals = [["Signal", "Objected", *_STOPS, *_JUDGED, "Caught alone"]]
    signals += [[*_cells(n, c), f"{c.caught_alone:,}"] for n, c in section.signals.items()]
    for row in () if has_verdicts else (*tools, *signals):
        del row[_VERDICTS]
    tables = [
        Table(
            "By tool",
            tools,
            "A stopped write is caught if a reviewer found it wrong, and a false alarm if right. "
            "Wrong share is the caught part of those two. Missed is how many wrong writes were let "
            "through, going by audits. Ranges are 95% intervals.",
        ),
        Table(
            "By signal",
            signals,
            "A write counts under each signal that objected to it. Caught alone is how many wrong "
            "writes no other signal objected to.",
        ),
        _cost(section),
        _time(section),
    ]
    return [table for table in tables if len(table.rows) > 1]


def _cells(name: str, counts: Counts) -> list[str]:
    fields = ("writes", "retried", "escalated", "blocked", "approved", "edited", "rejected")
    numbers = (getattr(counts, f) for f in (*fields, "caught", "false_alarms", "unjudged"))
    share = counts.caught_share
    shown = share and f"{share.value:.0%} ({100 * share.low:.0f} to {100 * share.high:.0f})"
    return [name, *map("{:,}".format, numbers), shown or ("unknown" if counts.stopped else "-")]


def _missed(counts: Counts) -> str:
    misses = counts.misses
    if not (misses and counts.ran):
        return "-"
    if misses.estimate is None:
        return "unknown"
    part = f" in {misses.among:,}" if misses.unaudited else ""
    if not misses.wrong or misses.low == misses.high:
        return f"{likely_misses(misses)}{part}"
    return f"{misses.estimate:,.0f} ({misses.low:,} to {misses.high:,}){part}"


def _cost(section: Section) -> Table:
    cost = section.cost
    rows = [["Model", "Requests", "Prompt tokens", "Cached", "Output", "Cost", "Priced by"]]
    for model in cost.models:
        numbers = model.requests, model.prompt_tokens, model.cached_tokens, model.completion_tokens
        priced = money(model.total), "; ".join(model.priced_by)
        rows.append([model.model, *map("{:,}".format, numbers), *priced])
    note = (
        f"Total: {money(cost.total)}. The agent's first samples: {money(cost.agent)}. "
        f"The guard's further samples, retries and judge: {money(cost.guard)}."
    )
    if cost.undivided.dollars != 0:
        note += (
            " Steps of a local model or of an earlier version, which cannot be divided between "
            f"the two: {money(cost.undivided)}."
        )
    return Table("Model calls, in US dollars", rows, note)


def _time(section: Section) -> Table:
    reviewers, waiting = section.reviewers, section.waiting
    times = {
        "Reviewers, in all": 60 * reviewers.minutes or None,
        "Reviewers, for one answer": reviewers.seconds_each if reviewers.minutes else None,
        "Held writes waited, in all": waiting.total_seconds if waiting else None,
        "A held write waited, median": waiting.median_seconds if waiting else None,
        "A held write waited, 90th percentile": waiting.p90_seconds if waiting else None,
        "A step with a write took, mean": section.write_seconds,
        "Any other step took, mean": section.other_seconds,
    }
    rows = [[name, duration(seconds)] for name, seconds in times.items() if seconds is not None]
    note = "A step's time includes the model's own."
    if reviewers.minutes and reviewers.timed:
        note += (
            f" An answer's time is the mean of {counted(reviewers.timed, 'gap')} between one "
            "reviewer's answers, where the next item was already waiting and the gap was at most "
            f"{duration(BREAK_SECONDS)}."
        )
    elif reviewers.minutes:
        note += " An answer's time is assumed, since too few were given back to back to time them."
    return Table("Time", [["What", "Time"], *rows], note)
