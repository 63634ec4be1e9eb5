"""Environments, and the runner that compares policies on them."""

from typing import TYPE_CHECKING

from agentguard.exports import on_first_use

if TYPE_CHECKING:
    from agentguard_envs.base import Observation, Result, TextEnv, chat
    from agentguard_envs.bench import benchmark
    from agentguard_envs.registry import make

__all__ = ["Observation", "Result", "TextEnv", "benchmark", "chat", "make"]

__getattr__ = on_first_use(
    __name__,
    {"base": "Observation Result TextEnv chat", "bench": "benchmark", "registry": "make"},
    "envs",
)
