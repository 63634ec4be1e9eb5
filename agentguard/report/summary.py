"""The sentences that open a report, for a reader who will not read the tables."""

from __future__ import annotations

from collections.abc import Iterator

from agentguard.report.prices import NO_PRICE
from agentguard.report.results import Amount, Cost, Counts, Misses, Report, Section

_SMALLEST_AMOUNT = 1e-4


def summary_of(section: Section, is_observed: bool) -> list[str]:
    """Return a few short paragraphs: what was stopped, what was missed, and what that cost."""
    total = section.total
    if not total.writes:
        stopped = [f"The guard saw {counted(section.steps, 'step')}, and none proposed a write."]
    else:
        stopped = list(_observed(section) if is_observed else _enforced(total))
    missed = _missed(total.misses, is_observed) if total.misses and total.ran else ()
    # The first sentence is the headline.
    paragraphs = stopped[:1], stopped[1:], missed, _money(section.cost), _time(section)
    return list(filter(None, map(" ".join, paragraphs)))


def _enforced(total: Counts) -> Iterator[str]:
    writes = counted(total.writes, "write")
    if total.caught_share:
        yield f"The guard caught {counted(total.caught, 'wrong write')} among {writes}."
    if not (fates := _fates(total)):
        yield f"The guard checked {writes}, and stopped none."
    elif total.caught_share:
        yield f"It {_listed(fates)}."
    else:
        yield f"The guard checked {writes}."
        yield f"It {_listed(fates)}."
    yield from _judged(total, "it stopped")
    if total.expired:
        yield f"{counted(total.expired, 'held write')} got no verdict in time, and did not run."


def _observed(section: Section) -> Iterator[str]:
    total = section.total
    writes = counted(total.writes, "write")
    yield f"The guard watched {writes}, and would have stopped {total.stopped:,}."
    if fates := _fates(total):
        yield f"It would have {_listed(fates)}."
    yield from _judged(total, "it would have stopped")
    if section.agent_wrong:
        yield (
            f"Audits found {counted(section.agent_wrong, 'wrong write')} by the agent, of which "
            f"the guard would have stopped or put right {section.agent_wrong_prevented:,}."
        )


def _fates(total: Counts) -> list[str]:
    fates = [f"held {total.escalated:,} for a person"] * bool(total.escalated)
    fates += [f"blocked {total.blocked:,}"] * bool(total.blocked)
    return fates + [f"sent {total.retried:,} back to the model"] * bool(total.retried)


def _judged(total: Counts, stopped: str) -> Iterator[str]:
    if total.caught_share:
        judged = counted(total.caught + total.false_alarms, "write")
        yield (
            f"Reviewers judged {judged} that {stopped}, and found {total.caught:,} wrong "
            f"and {total.false_alarms:,} right."
        )
    elif total.stopped:
        yield f"Nobody has judged a write that {stopped}, so its catches are unknown."


def _missed(misses: Misses, is_observed: bool) -> Iterator[str]:
    ran = "would have run" if is_observed else "ran"
    if misses.estimate is None:
        cure = "label the open audits" if misses.unlabelled else "set or raise audit_rate"
        yield (
            f"{counted(misses.unaudited, 'write')} {ran} without a review. How many of them were "
            f"wrong is unknown: {cure} to find out."
        )
        return
    number = likely_misses(misses)
    if misses.wrong and misses.low != misses.high:
        number += f" (between {misses.low:,} and {misses.high:,})"
    yield (
        f"Of {counted(misses.among, 'write')} that {ran} without a review, {number} "
        f"{'was' if number == '1' else 'were'} wrong, going by {counted(misses.labelled, 'audit')}."
    )
    if misses.unlabelled:
        yield f"The range allows for {counted(misses.unlabelled, 'audit')} with no label."
    if misses.unaudited:
        yield f"Nothing is known of {counted(misses.unaudited, 'more write')} that no audit covers."


def _money(cost: Cost) -> Iterator[str]:
    guard, agent = cost.guard, cost.agent
    if guard.dollars is not None and agent.dollars and agent.dollars >= _SMALLEST_AMOUNT:
        yield (
            f"The guard's model calls cost {money(guard)}, which is "
            f"{guard.dollars / agent.dollars:.0%} on top of the {money(agent)} that the agent "
            "would have spent unguarded."
        )
    elif guard.dollars is not None or guard.at_least:
        yield (
            f"The guard's model calls cost {money(guard)}. "
            f"What the agent would have spent unguarded is {money(agent)}."
        )
    elif cost.total.dollars is not None or cost.total.at_least:
        yield f"All model calls cost {money(cost.total)}, and the guard's share is unknown."
    else:
        yield "What the model calls cost is unknown."
    if unpriced := [model.model for model in cost.models if NO_PRICE in model.priced_by]:
        more = [f"{len(unpriced) - 3:,} more"] * (len(unpriced) > 3)
        yield f"No price is known for {_listed(unpriced[:3] + more)}: see `agentguard price`."


def _time(section: Section) -> Iterator[str]:
    reviewers = section.reviewers
    work = [counted(reviewers.verdicts, "verdict")] * bool(reviewers.verdicts)
    work += [counted(reviewers.labels, "audit")] * bool(reviewers.labels)
    if work:
        basis = "" if reviewers.timed else f", assuming {duration(reviewers.seconds_each)} each"
        yield f"Reviewers spent about {duration(60 * reviewers.minutes)} on {_listed(work)}{basis}."
    if waiting := section.waiting:
        yield (
            f"A held write typically waited {duration(waiting.median_seconds)}, and nine in ten "
            f"waited at most {duration(waiting.p90_seconds)}."
        )


def notes_on(report: Report, can_catch_up: bool) -> list[str]:
    """Return a sentence about each thing that the figures leave out."""
    notes = []
    if report.left_out:
        cure = (
            "Run `agentguard report` once to count them."
            if can_catch_up
            else "They were deleted before the upgrade, or written by a process from before it."
        )
        steps = counted(report.left_out, "step")
        notes.append(f"The report leaves out {steps} that an earlier version stored. {cure}")
    if total := report.enforced and report.enforced.total:
        answered = total.approved + total.edited + total.rejected + total.expired + total.waiting
        if total.escalated > answered:
            notes.append(
                f"The store has no verdict on {counted(total.escalated - answered, 'held write')}. "
                "That happens when the application does not use the review queue, when the user "
                "moves on first, and when a conversation is deleted."
            )
    return notes


def likely_misses(misses: Misses) -> str:
    """Return words such as "about 24", or "at most 14" if no audit found a wrong write."""
    if misses.low == misses.high:
        return f"{misses.low:,}"
    return f"about {misses.estimate:,.0f}" if misses.wrong else f"at most {misses.high:,}"


def counted(number: int, noun: str) -> str:
    """Return words such as "1 write" or "1,200 writes"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def money(amount: Amount) -> str:
    """Return words such as "$12.40", "at least $3.10" or "unknown"."""
    dollars = amount.at_least
    shown = f"${dollars:,.2f}" if dollars >= 0.1 or not dollars else f"${dollars:.4f}"
    if amount.dollars is None:
        return f"at least {shown}" if dollars >= _SMALLEST_AMOUNT else "unknown"
    return "under $0.0001" if 0 < dollars < _SMALLEST_AMOUNT else shown


def duration(seconds: float) -> str:
    """Return words such as "40 seconds", "12 minutes" or "3.5 hours"."""
    if seconds >= 7200:
        return f"{seconds / 3600:,.1f} hours"
    if seconds >= 120:
        return counted(round(seconds / 60), "minute")
    if seconds >= 10:
        return counted(round(seconds), "second")
    return f"{seconds:.1f} seconds" if seconds >= 0.1 else "under 0.1 seconds"


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
