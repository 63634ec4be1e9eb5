from .base import Observation, Result, TextEnv, chat
from .bench import benchmark
from .registry import make

__all__ = ["Observation", "Result", "TextEnv", "benchmark", "chat", "make"]
