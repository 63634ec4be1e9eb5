"""InterCode's Bash tasks, run in a sandbox."""

from agentguard_envs.bash.env import BashEnv

__all__ = ["BashEnv"]
