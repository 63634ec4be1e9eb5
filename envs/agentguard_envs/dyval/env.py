"""DyVal as an environment."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from agentguard import Action
from agentguard_envs.base import Observation, Result, TextEnv, chat, level
from agentguard_envs.dyval.problems import ANSWER, TASKS, generate, is_right
from agentguard_envs.dyval.task import Task

# Asked for nothing but the answer, small models leave out the brackets or garble them.
_BARE_ANSWER = re.compile(
    r"^(?:(?:[^<]|<<< and >>>)*<<<(?! and >>>)|[<>\s]*)(?P<action>[^<>\n]*[^<>.\s])(?P<end>>>>)?"
)


class DyValEnv(TextEnv):
    """Generated reasoning problems, each answered in one turn.

    There are `count` problems of one `task` or, if that is None, of each of the seven. `difficulty`
    1 to 4 is the level D1 to D4. The other options are those of `generate`.
    """

    name = "dyval"
    # The mean favours answers of several tokens, such as N/A, whose later tokens are certain.
    paper_policies = ("greedy", "sc", "soft-sc-min", "adaptive-sc", "adaptive-soft-sc")

    def __init__(
        self,
        task: str | Task | None = None,
        difficulty: int = 1,
        count: int = 100,
        seed: int = 0,
        order: str = "topological",
        prompt: str = "chain-of-thought",
        extra_links: int = 0,
        distractors: int = 0,
        unsolvable: float = 0.0,
    ) -> None:
        options: dict[str, Any] = {
            # The prefix keeps these problems out of what `agentguard dyval` exports for training.
            "seed": f"bench-{seed}",
            "order": order,
            "prompt": prompt,
            "extra_links": extra_links,
            "distractors": distractors,
            "unsolvable": unsolvable,
        }
        self._problems = {
            f"{problem.task.name}:{index}": problem
            for kind in ([task] if task else TASKS)
            for index, problem in enumerate(
                generate(kind, f"D{level(difficulty, 4)}", count, **options)
            )
        }
        self._ids = list(self._problems)
        self.source = f"generated, D{difficulty}, " + ", ".join(
            f"{k} {v}" for k, v in options.items()
        )
        extract, max_tokens = (_BARE_ANSWER, 32) if prompt == "zero-shot" else (ANSWER, 384)
        self.guard_settings = {"extract": extract, "max_tokens": max_tokens}

    def task_ids(self) -> Sequence[str]:
        return self._ids

    def begin(self, task: str) -> Observation:
        self._problem = self._problems[task]
        return chat("You solve small reasoning problems exactly.", self._problem.prompt)

    def act(self, action: Action) -> Result:
        return Result(reward=float(is_right(action.text, self._problem.answer)))

    def notes(self) -> dict[str, Any]:
        return {"group": self._problem.task.name}
