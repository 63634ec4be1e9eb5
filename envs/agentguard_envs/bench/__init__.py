"""Comparing policies on an environment."""

from agentguard_envs.bench.report import Report
from agentguard_envs.bench.runner import benchmark
from agentguard_envs.bench.tuning import tune

__all__ = ["Report", "benchmark", "tune"]
