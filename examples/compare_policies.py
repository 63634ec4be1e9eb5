"""Benchmark two policies on an environment of your own.

python examples/compare_policies.py [MODEL]
"""

import random
import re
import sys

from agentguard import ScriptedModel
from agentguard_envs import Result, TextEnv, benchmark, chat

NUMBER = re.compile(r"\d+")


class Seedlings(TextEnv):
    """Each task is one question, and the last number in the answer counts."""

    def task_ids(self):
        return [f"{rows}x{each}" for rows in range(2, 10) for each in range(3, 8)]

    def begin(self, task):
        rows, each = map(int, task.split("x"))
        self.total = str(rows * each)
        question = f"A tray has {rows} rows of {each} seedlings. How many seedlings is that?"
        return chat("Answer with the number alone.", question)

    def act(self, action):
        return Result(reward=float(NUMBER.findall(action.text)[-1:] == [self.total]))


def knows_some_sums(prompt):
    """Whether sampling helps depends on the model, so measure your own."""
    question = prompt.messages[-1]["content"]
    rows, each = map(int, NUMBER.findall(question))
    right = random.Random(question).uniform(0.3, 0.9)
    return {str(rows * each): right, str(rows + each): 1 - right}


model = sys.argv[1] if sys.argv[1:] else ScriptedModel(knows_some_sums)
print(benchmark(Seedlings(), model, ["greedy", "sc"], k=5, split="all", max_tokens=24))
