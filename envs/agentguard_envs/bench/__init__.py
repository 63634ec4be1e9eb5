"""Comparing policies on an environment."""

from agentguard_envs.bench.dev_search import tune
from agentguard_envs.bench.report import Report
from agentguard_envs.bench.runner import benchmark

__all__ = ["Report", "benchmark", "tune"]
