"""Adding up steps and reviews for each tool and each signal."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from agentguard.report.intervals import Stratum, misses_of, share_of
from agentguard.report.results import Counts
from agentguard.reviews.answers import EDITED, REJECTED
from agentguard.store.profiles import Part, Profile

_STOPPED = ("ask", "block", "retry")
_FIELD_OF = {"run": "ran", "ask": "escalated", "block": "blocked"}


class Counters:
    """The running counts of the enforced steps, or of the observed ones.

    Attributes:
        overall: The counts that belong to no tool or signal, such as "steps" and "labels".
    """

    def __init__(self) -> None:
        self.overall: Counter[str] = Counter()
        self._counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._strata: dict[tuple[str, str], dict[object, Stratum]] = defaultdict(dict)

    def add_steps(self, profile: Profile, row: Any) -> None:
        """Count one row of `daily_totals.steps_by_profile`."""
        kind = "write" if profile.parts else "other"
        self.overall.update({"steps": row.steps, kind: row.steps, f"{kind}_seconds": row.seconds})
        for part in profile.parts:
            counts = self._counts[part.kind, part.name]
            counts["writes"] += row.steps
            counts["retried"] += row.steps * part.retried
            counts["stopped"] += row.steps * (part.outcome in _STOPPED)
            if field := _FIELD_OF.get(part.outcome):
                counts[field] += row.steps
            if part.outcome == "run":
                stratum = self._stratum(part, profile, row.agent)
                stratum.writes += row.steps
                stratum.drawn += row.audits

    def add_reviews(self, profile: Profile, row: Any) -> None:
        """Count one row of `review_totals.reviews_by_profile`."""
        _, agent, status, answer, sampled, correct, observed_correct, number, by_people = row
        self.overall["labels" if answer is None else "verdicts"] += by_people
        stopping = [part for part in profile.parts if part.outcome in _STOPPED]
        if observed_correct is False:
            self.overall["agent_wrong"] += number
            self.overall["agent_wrong_prevented"] += number * bool(stopping or correct)
        is_one_signal = sum(part.kind == "signal" for part in stopping) == 1
        for part in profile.parts:
            counts, verdict = self._counts[part.kind, part.name], _verdict(part, answer)
            # A label is for the whole step, so "wrong" does not say which of its calls is at fault.
            label = correct if answer is None and (correct or part.is_whole) else None
            is_right = verdict == "approved" if verdict else label
            if part.outcome == "ask":
                unanswered = {"pending": "waiting", "expired": "expired"}.get(status)
                if field := verdict or unanswered:
                    counts[field] += number
            if is_right is None:
                continue
            if part.outcome in _STOPPED:
                counts["false_alarms" if is_right else "caught"] += number
                counts["caught_alone"] += number * (is_one_signal and not is_right)
            elif part.outcome == "run" and sampled:
                stratum = self._stratum(part, profile, agent)
                stratum.right += number * is_right
                stratum.wrong += number * (not is_right)

    def of_kind(self, kind: str) -> dict[str, Counts]:
        """Return the counts of "all", of each "tool" or of each "signal", the most writes first."""
        found = {name: self._finished(kind, name) for own, name in self._counts if own == kind}
        return dict(sorted(found.items(), key=lambda pair: (-pair[1].writes, pair[0])))

    def _finished(self, kind: str, name: str) -> Counts:
        counts = Counts.model_validate(self._counts[kind, name])
        judged = counts.caught + counts.false_alarms
        counts.unjudged = max(counts.stopped - judged, 0)
        counts.caught_share = share_of(counts.caught, judged)
        counts.caught_alone = (counts.caught_alone or 0) if kind == "signal" else None
        counts.misses = None if kind == "signal" else misses_of(self._strata[kind, name].values())
        return counts

    def _stratum(self, part: Part, profile: Profile, agent: str | None) -> Stratum:
        # Agents are kept apart even at one rate, since one team may label more than another.
        strata = self._strata[part.kind, part.name]
        return strata.setdefault((agent or "", profile.audit_rate), Stratum())


def _verdict(part: Part, answer: str | None) -> str | None:
    """Return the sternest verdict on the part's calls, or None if a reviewer gave none."""
    if not (answer and part.reviewed):
        return None
    letters = [answer[at : at + 1] for at in part.reviewed]
    return "rejected" if REJECTED in letters else "edited" if EDITED in letters else "approved"
