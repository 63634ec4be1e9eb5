"""Running a guard on cases. No tool runs, and nothing is recorded or sent for review."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from agentguard._internal.flow import run
from agentguard._internal.parallel import spread
from agentguard.backtest import SILENT
from agentguard.cases.file import CaseFile, Grade, ReviewedCase
from agentguard.cases.grading import grade
from agentguard.cases.results import CaseResult, CaseResults
from agentguard.errors import InputError, ModelError
from agentguard.guard import Guard
from agentguard.risk.inspector import Situation
from agentguard.traces import Masker

RUNS = 3

_THREADS = 4
_GIVE_UP_AFTER = 3
"""If this many cases fail before any has run, the model is down and the rest are not tried."""


def run_cases(
    guard: Guard,
    cases: CaseFile | str | os.PathLike[str],
    *,
    instructions: str | None = None,
    tools: list[Any] | None = None,
    context: Mapping[str, Any] | None = None,
    runs: int = RUNS,
    strict: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> CaseResults:
    """Have a guard decide each case's step again, and compare the grades with the baselines.

    Example:
        results = run_cases(Guard(config="agentguard.toml"), "cases.json")
        assert results.passed, results

    Args:
        guard: The guard to test, with its model. It is tested as if it enforced.
        cases: A file of cases, or its path.
        instructions: A new system message, in place of each case's own.
        tools: New definitions of the tools, in place of each case's own.
        context: The facts that the application would pass in. A case's own outrank them.
        runs: How often to decide each case, since a sampled model varies. Each run has its own
            fixed seed.
        strict: Whether a known mistake, or a single run below the baseline, fails too.
        progress: Called with the number of cases done, and the number in all.
    """
    file = cases if isinstance(cases, CaseFile) else CaseFile.load(cases)
    if not file.cases:
        raise InputError("The file holds no case, so there is nothing to test.")
    if guard.backend is None:
        raise InputError("Cases need a model: give --model, or name one in the settings.")
    if runs < 1:
        raise InputError(f"runs is {runs}: use 1 or more.")
    # Unlike a backtest, these steps have a confidence, so the calibration is tested too.
    silent = {name: value for name, value in SILENT.items() if name != "calibration"}
    first_seed = guard.config.sampling.seed or 0
    guards = [guard.replace(**silent, seed=first_seed + number) for number in range(runs)]
    have_run: list[bool] = []

    def graded(case: ReviewedCase, own: Guard) -> tuple[Grade, str]:
        prompt = file.prompt_of(case, instructions, tools)
        now = case.time.timestamp() if case.time else None
        # Unlike `decide`, `step` has no memory of what it held, which would sway the next run.
        flow = own.step(prompt, situation=Situation({**(context or {}), **case.context}, now=now))
        decision = run(flow).decision
        # A guard whose judge is down holds every write, and that must not pass for a catch.
        for signal in decision.signals:
            if signal.name == "check_failed":
                raise ModelError(signal.message)
        return grade(case, decision, own.reader(prompt).meaning)

    def result_of(case: ReviewedCase) -> CaseResult:
        if len(have_run) >= _GIVE_UP_AFTER and not any(have_run):
            return CaseResult.not_run(case, "It was not tried, since the first cases all failed.")
        try:
            result = CaseResult.of(case, [graded(case, own) for own in guards])
        except Exception as error:  # A provider's client raises errors of its own.
            result = CaseResult.not_run(case, Masker.of(None).text(str(error) or repr(error)))
        have_run.append(bool(result.grades))
        return result

    results: list[CaseResult] = []
    threads = _THREADS if guard.backend.capabilities.remote else 1
    for result in spread(lambda: result_of, file.cases, threads=threads):
        results.append(result)
        if progress:
            progress(len(results), len(file.cases))
    return CaseResults(model=guard.backend.name, strict=strict, cases=results)
