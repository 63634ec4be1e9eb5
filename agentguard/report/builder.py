"""Building a report from a store's totals."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

from agentguard.errors import InputError
from agentguard.report import people
from agentguard.report.counts import Counters
from agentguard.report.earlier import count_earlier, has_earlier
from agentguard.report.prices import Price, cost_of, saved_prices
from agentguard.report.results import Counts, Report, Section
from agentguard.report.summary import notes_on, summary_of
from agentguard.reviews import states
from agentguard.store import Store, daily_totals, review_totals
from agentguard.store.daily_totals import Scope
from agentguard.store.profiles import read_profiles
from agentguard.store.reviews import review_table

_EPOCH = date(1970, 1, 1)
_TIMED_ANSWERS = 2000
_WRITERS_TURN = 0.01
"""The pause between two batches of earlier steps. SQLite has no queue for its write lock."""


def build_report(
    store: Store | str | os.PathLike[str] | None = None,
    *,
    days: int | None = None,
    since: date | str | None = None,
    until: date | str | None = None,
    agent: str | None = None,
    catch_up: bool = True,
) -> Report:
    """Report what the guard stopped, what it missed and what it cost, over whole days in UTC.

    Example:
        report = build_report("agentguard.db", days=7)
        print(report.enforced.total.caught, report.enforced.cost.guard.dollars)

    Args:
        store: A `Store`, a SQLite file's path or a PostgreSQL URL. By default, AGENTGUARD_STORE.
        days: Only this many days, up to `until` or today.
        since: The first day, such as "2026-12-01". By default the report covers all time.
        until: The last day, which is included.
        agent: Only this agent's steps.
        catch_up: Whether to count all the steps that an earlier version stored. That happens once,
            and takes about a second for 4,000 steps. False counts only a few more each time.
    """
    first, last = _period(days, _as_day(since, "since"), _as_day(until, "until"))
    store = Store.of(store)
    while has_earlier(store.database):
        count_earlier(store.database)
        if not catch_up:
            break
        time.sleep(_WRITERS_TURN)
    with review_table(store.database) as table:
        states.expire(table)
    scope = Scope(((first or _EPOCH) - _EPOCH).days, ((last or date.max) - _EPOCH).days, agent)
    with store.database.transaction() as connection:
        steps = daily_totals.steps_by_profile(connection, scope)
        reviews = [row for row in review_totals.reviews_by_profile(connection, scope) if row[0]]
        profiles = read_profiles(connection, {row.profile for row in (*steps, *reviews)})
        tokens = daily_totals.tokens_by_day(connection, scope)
        waits = review_totals.waiting_times(connection, scope)
        # A reviewer's pace can be timed only with that reviewer's answers for every agent.
        everyone = scope._replace(agent=None)
        answers = review_totals.latest_answers(connection, everyone, _TIMED_ANSWERS)
        left_out = daily_totals.steps_left_out(connection, scope)
        ends = daily_totals.days_with_steps(connection, scope)
    counters = {False: Counters(), True: Counters()}
    for row in steps:
        counters[profiles[row.profile].observed].add_steps(profiles[row.profile], row)
    for row in reviews:
        counters[profiles[row.profile].observed].add_reviews(profiles[row.profile], row)
    timed, prices = people.answer_times(answers), saved_prices(store)
    enforced, observed = (
        _section(counters[is_observed], is_observed, tokens, prices, timed, waits)
        for is_observed in (False, True)
    )
    earliest, latest = (None if day is None else _EPOCH + timedelta(day) for day in ends)
    report = Report(
        since=first or earliest,
        until=last or latest,
        agent=agent,
        enforced=enforced,
        observed=observed,
        left_out=left_out,
    )
    report.notes = notes_on(report, can_catch_up=not catch_up and has_earlier(store.database))
    return report


def _section(
    counters: Counters,
    is_observed: bool,
    tokens: Sequence[Any],
    prices: Mapping[str, Price],
    timed: Sequence[float],
    waits: Sequence[float],
) -> Section | None:
    overall = counters.overall
    if not overall["steps"]:
        return None

    def mean_seconds(kind: str) -> float | None:
        return overall[f"{kind}_seconds"] / overall[kind] if overall[kind] else None

    section = Section(
        steps=overall["steps"],
        total=counters.of_kind("all").get("", Counts()),
        tools=counters.of_kind("tool"),
        signals=counters.of_kind("signal"),
        cost=cost_of((row for row in tokens if row[1] == is_observed), prices),
        reviewers=people.reviewer_time(overall["verdicts"], overall["labels"], timed),
        write_seconds=mean_seconds("write"),
        other_seconds=mean_seconds("other"),
    )
    if not is_observed:
        section.waiting = people.waiting_of(waits)
    elif overall["labels"]:
        section.agent_wrong = overall["agent_wrong"]
        section.agent_wrong_prevented = overall["agent_wrong_prevented"]
    section.summary = summary_of(section, is_observed)
    return section


def _as_day(given: date | str | None, name: str) -> date | None:
    if isinstance(given, datetime):
        return given.astimezone(UTC).date()
    if not isinstance(given, str):
        return given
    try:
        return date.fromisoformat(given.strip())
    except ValueError:
        raise InputError(f"{name} is {given!r:.40}: write a day as 2026-12-31.") from None


def _period(days: int | None, first: date | None, last: date | None) -> tuple[date | None, ...]:
    if days is not None:
        if first:
            raise InputError("Give either days or since, but not both.")
        if days < 1:
            raise InputError(f"days is {days}: use 1 or more.")
        last = last or datetime.now(UTC).date()
        first = date.fromordinal(max(last.toordinal() - days + 1, 1))
    if first and last and first > last:
        raise InputError(f"The period begins on {first}, which is after its end on {last}.")
    return first, last
