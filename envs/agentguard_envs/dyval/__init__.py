"""DyVal: reasoning problems generated from graphs."""

from typing import Any

from agentguard_envs.dyval.problems import TASKS, Problem, generate, is_right
from agentguard_envs.dyval.task import Complexity, Task

__all__ = ["TASKS", "Complexity", "Problem", "Task", "generate", "is_right"]


def __getattr__(name: str) -> Any:
    # Import the environment lazily, so that generating problems does not need Gymnasium.
    if name != "DyValEnv":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from agentguard_envs.dyval.env import DyValEnv

    return DyValEnv
