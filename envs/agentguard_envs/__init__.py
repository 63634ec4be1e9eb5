"""Environments, and the runner that compares policies on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentguard.errors import needs_extra

if TYPE_CHECKING:
    from agentguard_envs.base import Observation, TextEnv
    from agentguard_envs.bench import benchmark
    from agentguard_envs.registry import make

__all__ = ["Observation", "TextEnv", "benchmark", "make"]

_HOMES = {"Observation": "base", "TextEnv": "base", "benchmark": "bench", "make": "registry"}


def __getattr__(name: str) -> Any:
    # Gymnasium is imported on first use, because the command line loads this package too.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("envs", name):
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
