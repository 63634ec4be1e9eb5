"""The figures of a report. None always means unknown, and every interval is a 95% interval."""

from __future__ import annotations

from datetime import date
from typing import Literal

from agentguard.messages import Record


class Share(Record):
    """A measured share between 0 and 1, with its interval."""

    value: float
    low: float
    high: float


class Misses(Record):
    """How many wrong writes ran without a review, as the audits imply.

    Attributes:
        estimate: The likely number. It is None if no audit of such a write has a label.
        low: The low end of the interval, which counts each unlabelled audit as right.
        high: The high end of the interval, which counts each unlabelled audit as wrong.
        among: The writes that the estimate covers.
        unaudited: The other writes that ran, about which the audits say nothing.
        labelled: The audits that have a label.
        wrong: The labelled audits that were wrong.
        unlabelled: The audits that were skipped, are still open, or were deleted.
    """

    estimate: float | None = None
    low: int | None = None
    high: int | None = None
    among: int = 0
    unaudited: int = 0
    labelled: int = 0
    wrong: int = 0
    unlabelled: int = 0


class Counts(Record):
    """What became of some writes. A write is a step in which the model proposed a guarded action.

    Attributes:
        writes: For a tool, the writes that called it. For a signal, those that it objected to.
        ran: The writes that ran without a review.
        retried: The writes that were sent back to the model at least once.
        escalated: The writes that were held for a person.
        blocked: The writes that the guard blocked outright.
        stopped: The escalated and blocked writes, and those that `Guard.check` sent back.
        approved: The escalations that a reviewer let run as they were.
        edited: The escalations that a reviewer edited, or replaced with another candidate.
        rejected: The escalations that a reviewer rejected, or answered in place of the tool.
        expired: The escalations that nobody answered in time.
        waiting: The escalations that still wait for a verdict.
        caught: The stopped writes that a verdict or an audit found wrong.
        false_alarms: The stopped writes that a verdict or an audit found right.
        unjudged: The stopped writes that nobody has judged.
        caught_share: The share of wrong writes among the stopped writes that were judged.
        caught_alone: For a signal, the caught writes that no other signal objected to.
        misses: The wrong writes that ran. A signal has none, since every signal misses them alike.
    """

    writes: int = 0
    ran: int = 0
    retried: int = 0
    escalated: int = 0
    blocked: int = 0
    stopped: int = 0
    approved: int = 0
    edited: int = 0
    rejected: int = 0
    expired: int = 0
    waiting: int = 0
    caught: int = 0
    false_alarms: int = 0
    unjudged: int = 0
    caught_share: Share | None = None
    caught_alone: int | None = None
    misses: Misses | None = None


class Amount(Record):
    """US dollars. If a part has no price, `dollars` is None and `at_least` adds up the rest."""

    dollars: float | None
    at_least: float


class ModelCost(Record):
    """The tokens of one model, and their price in US dollars.

    Attributes:
        priced_by: Where the prices came from, or why there is none.
        prompt_tokens: All prompt tokens, of which `cached_tokens` were read from a cache.
        guard_tokens: The prompt and completion tokens that the guard is known to have added.
    """

    model: str
    priced_by: list[str]
    requests: int
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    guard_tokens: int
    total: Amount


class Cost(Record):
    """What the model calls cost.

    Attributes:
        agent: Each step's first sample, which an unguarded agent would have paid for too.
        guard: Further samples, retries and the judge.
        undivided: Steps whose tokens cannot be divided between the two, as on a local model.
    """

    total: Amount
    agent: Amount
    guard: Amount
    undivided: Amount
    models: list[ModelCost]


class ReviewerTime(Record):
    """An estimate of the time that people spent on verdicts and labels.

    Attributes:
        timed: How many answers `seconds_each` is the mean of. With 0 it is an assumption.
    """

    verdicts: int
    labels: int
    seconds_each: float
    timed: int
    minutes: float


class Waiting(Record):
    """How long escalations waited for a verdict or, if none came, for their deadline."""

    escalations: int
    median_seconds: float
    p90_seconds: float
    total_seconds: float


class Section(Record):
    """The figures of the enforced steps, or of the observed ones, where they say "would have".

    Attributes:
        steps: All steps, including replies and look-ups.
        write_seconds: The mean time of a step with a write, including the model's own time.
        other_seconds: The same for the other steps.
        agent_wrong: In observe mode, how many of the agent's own audited actions were wrong.
        agent_wrong_prevented: How many of those the guard would have stopped or put right.
    """

    steps: int
    total: Counts
    tools: dict[str, Counts]
    signals: dict[str, Counts]
    cost: Cost
    reviewers: ReviewerTime
    waiting: Waiting | None = None
    write_seconds: float | None = None
    other_seconds: float | None = None
    agent_wrong: int | None = None
    agent_wrong_prevented: int | None = None
    summary: list[str] = []


class Report(Record):
    """What the guard stopped and what it cost. `print(report)` shows it as the command does.

    Attributes:
        since: The first day of the period, in UTC. It is None if there are no steps at all.
        until: The last day of the period.
        agent: The agent that the report is about, or None for all.
        enforced: The steps in which the guard could stop a write, or None if there were none.
        observed: The steps that the guard only watched, or None if there were none.
        left_out: The period's steps, of any agent, that an earlier version of agentguard stored
            and that the report does not count.
        notes: Sentences about what the figures leave out.
    """

    version: Literal[1] = 1
    since: date | None
    until: date | None
    agent: str | None
    enforced: Section | None
    observed: Section | None
    left_out: int = 0
    notes: list[str] = []

    def __str__(self) -> str:
        from agentguard.report.tables import as_text

        return as_text(self)
