"""Choosing each policy's aggregate or threshold on the dev split."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from agentguard import InputError
from agentguard_envs.base import TextEnv
from agentguard_envs.bench.report import Report
from agentguard_envs.bench.runner import benchmark

_GRID = {
    "soft-sc": ["soft-sc", "soft-sc-min", "soft-sc-product"],
    "adaptive-sc": [f"adaptive-sc:{threshold}" for threshold in (0.8, 0.85, 0.9, 0.95)],
    "adaptive-soft-sc": [f"adaptive-soft-sc:{tau}" for tau in (0.5, 0.95, 2, 3, 3.5)],
}


def tune(env: TextEnv, model: Any, policies: Sequence[str] = (), **options: Any) -> Report:
    """Benchmark the variants of each policy on the dev split, and set the report's `best`.

    The best variant succeeds most often. Among equals, it draws the fewest samples.
    """
    for name in set(policies) - _GRID.keys():
        raise InputError(f"{name!r} has nothing to tune: use {', '.join(_GRID)}.")
    grid = {name: _GRID[name] for name in policies or _GRID}
    variants = [variant for family in grid.values() for variant in family]
    report = benchmark(env, model, variants, split="dev", **options)

    def merit(variant: str) -> tuple[float, float]:
        return report.results[variant].success, -report.results[variant].samples

    report.best = {name: max(family, key=merit) for name, family in grid.items()}
    return report
