"""The Berkeley Function Calling Leaderboard's single-turn tasks."""

from agentguard_envs.bfcl.env import BfclEnv

__all__ = ["BfclEnv"]
