"""A tiny environment, and a scripted model that plays it."""

from agentguard import (
    ScriptedModel,
)
from agentguard_envs import TextEnv
from agentguard_envs.base import Result, chat


class Parity(TextEnv):
    def task_ids(self):
        return [str(n) for n in range(40)]

    def begin(self, task):
        self.number = int(task)
        return chat("Even or odd?", task)

    def act(self, action):
        return Result(reward=float(action.text == ("odd" if self.number % 2 else "even")))


def model():
    """Sure and right on even numbers. On odd ones greedy decoding is led astray."""
    unsure = {"odd": 0.4, "e ven": 0.2, "e ver": 0.2, "e vens": 0.2}
    return ScriptedModel(lambda p: unsure if int(p.messages[-1]["content"]) % 2 else "even")
