"""ALFWorld's household games, on the real engine."""

from agentguard_envs.alfworld.env import AlfWorldEnv

__all__ = ["AlfWorldEnv"]
