"""How a guard did on each case, against that case's baseline."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Literal, get_args

from pydantic import computed_field

from agentguard._internal.terminal import printable
from agentguard.cases.file import CaseFile, Grade, ReviewedCase
from agentguard.cases.grading import RANKS
from agentguard.errors import InputError
from agentguard.messages import Record

Status = Literal[
    "not run", "regressed", "still wrong", "unjudged", "unsteady", "improved", "passed"
]

_WORST_FIRST: tuple[Status, ...] = get_args(Status)
_FAILING: tuple[Status, ...] = ("not run", "regressed")
_FAILING_IF_STRICT: tuple[Status, ...] = (*_FAILING, "still wrong", "unjudged", "unsteady")
_WIDTH = 300


class CaseResult(Record):
    """The runs of one case.

    Attributes:
        status: "regressed" if at least half of the runs are below the baseline, and "unsteady" if
            fewer are. "still wrong" if a known mistake runs again, and "unjudged" if a write that
            nobody has judged runs in its place. "improved" if every run is above the baseline.
            "not run" means that a model or a check failed.
        grades: The grade of each run.
        why: What happened in the worst run, or the error.
    """

    id: str
    review: str | None
    status: Status
    baseline: Grade
    grades: list[Grade]
    why: str

    @classmethod
    def of(cls, case: ReviewedCase, runs: Sequence[tuple[Grade, str]]) -> CaseResult:
        """Compare the grades of a case's runs with its baseline."""
        worst, why = min(runs, key=lambda run: RANKS[run[0]])
        below = sum(RANKS[grade] < RANKS[case.baseline] for grade, _ in runs)
        status: Status = "improved" if RANKS[worst] > RANKS[case.baseline] else "passed"
        if below:
            status = "regressed" if 2 * below >= len(runs) else "unsteady"
        elif worst in ("wrong", "unjudged"):
            status = "still wrong" if worst == "wrong" else "unjudged"
        known = case.model_dump(include={"id", "review", "baseline"})
        return cls(**known, status=status, grades=[grade for grade, _ in runs], why=why)

    @classmethod
    def not_run(cls, case: ReviewedCase, why: str) -> CaseResult:
        """Return the result of a case that could not be graded."""
        known = case.model_dump(include={"id", "review", "baseline"})
        return cls(**known, status="not run", grades=[], why=why)


class CaseResults(Record):
    """The results of a file's cases. `print(results)` shows them as the command does.

    Attributes:
        strict: Whether "still wrong", "unjudged" and "unsteady" cases fail too.
    """

    version: Literal[1] = 1
    model: str
    strict: bool
    cases: list[CaseResult]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def counts(self) -> dict[Status, int]:
        """How many cases have each status."""
        found = Counter(case.status for case in self.cases)
        return {status: found[status] for status in _WORST_FIRST}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """Whether every case ran, and none regressed."""
        failing = _FAILING_IF_STRICT if self.strict else _FAILING
        return not any(case.status in failing for case in self.cases)

    def set_baselines(self, file: CaseFile) -> int:
        """Make each case's worst grade its baseline, and return how many baselines changed."""
        if self.counts["not run"]:
            raise InputError("Some cases could not run, so no baseline was changed.")
        worst = {case.id: min(case.grades, key=RANKS.__getitem__) for case in self.cases}
        changed = [case for case in file.cases if case.baseline != worst[case.id]]
        for case in changed:
            case.baseline = worst[case.id]
        return len(changed)

    def __str__(self) -> str:
        lines = []
        for case in sorted(self.cases, key=lambda case: _WORST_FIRST.index(case.status)):
            if case.status != "passed":
                review = f" ({case.review})" if case.review else ""
                now = f": was {case.baseline}, now {', '.join(case.grades)}" * bool(case.grades)
                why = textwrap.shorten(case.why, _WIDTH, placeholder=" ...")
                lines += [f"{case.status:<12} {case.id}{review}{now}", f"{'':<12} {why}"]
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items() if count)
        total = f"{len(self.cases):,} case{'s' * (len(self.cases) != 1)}"
        lines.append(f"{'PASSED' if self.passed else 'FAILED'}: {total} on {self.model}: {counts}.")
        return "\n".join(map(printable, lines))
