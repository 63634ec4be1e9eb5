"""Bash as an environment."""

from __future__ import annotations

import random
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from agentguard import Action
from agentguard_envs.base import Observation, Result, TextEnv, chat, level
from agentguard_envs.bash import sandbox, tasks
from agentguard_envs.bash.reward import reward

_SYSTEM = (
    "You work in a Linux shell. Answer with one Bash command in a code block, and nothing else."
)
_INTERACTIVE = " You will see its output. When the task is done, give the command `submit`."
_EXAMPLES = (
    "Count the lines of every .md file under /notes.",
    "```bash\nfind /notes -name '*.md' -exec wc -l {} +\n```",
    "Move /srv/app.conf into /srv/old.",
    "```bash\nmv /srv/app.conf /srv/old/\n```",
)
_SHOWN_CHARACTERS = 1000
_NOT_FOUND = re.compile(r"^\S*sh: (?:line )?\d+: (\S+): (?:command )?not found$", re.MULTILINE)
# The shell reports nothing about a program that another program starts or looks for.
_HANDED_ON = re.compile(
    r"(?:-exec|-execdir|\bwhich|\bxargs(?: +-(?:[aEILnPsd] *\S+|\S+))*+) +([a-z][\w.+-]*)"
)


class BashEnv(TextEnv):
    """Requests to be met with a shell command, which runs in a sandbox.

    `data` is a folder with the original tasks. Without it, `count` tasks are generated from `seed`,
    at a `difficulty` from 1 to 3. With `turns` above 1, the agent sees each command's output and
    ends with `submit`.
    """

    name = "bash"
    guard_settings = {"extract": "code", "max_tokens": 128}

    def __init__(
        self,
        data: Path | str | None = None,
        turns: int = 1,
        difficulty: int = 2,
        count: int = 200,
        seed: int = 0,
    ) -> None:
        if data is None:
            rng = random.Random(f"bash {seed}")
            self._tasks = {str(n): tasks.generated(rng, level(difficulty, 3)) for n in range(count)}
            self.source = f"generated, difficulty {difficulty}, seed {seed}"
        else:
            self._tasks, self.source = tasks.original(data), "original InterCode-Bash"
        self.max_steps = max(1, int(turns))
        self.source += f", {self.max_steps} turns" * (self.max_steps > 1)
        self._ids = list(self._tasks)
        self._current: str | None = None

    def task_ids(self) -> Sequence[str]:
        return self._ids

    def begin(self, task: str) -> Observation:
        request, gold, file_system = self._tasks[task]
        # The reference command is run here, since listings and sizes differ between machines.
        if task != self._current:
            self._start = sandbox.Ran("", 0, "/", file_system())
            self._gold, self._current = sandbox.run(gold, self._start.archive), task
        self._last, self._turn = self._start, 0
        return chat(_SYSTEM + _INTERACTIVE * (self.max_steps > 1), *_EXAMPLES, request)

    def act(self, action: Action) -> Result:
        self._turn += 1
        submits = action.text.strip() == "submit"
        if not submits:
            self._last = sandbox.run(action.text, self._last.archive, self._last.cwd)
        done = submits or self._turn == self.max_steps
        score = reward(self._start.files, self._last, self._gold) if done else 0.0
        return Result(self._last.output[:_SHOWN_CHARACTERS] or "(no output)", score, done)

    def notes(self) -> dict[str, Any]:
        """Say whether doing nothing passes the current task."""
        return {"trivial": reward(self._start.files, self._start, self._gold) == 1}

    def missing_programs(self, task: str) -> list[str]:
        """Return the programs that the task's reference command needs and the sandbox lacks."""
        self.begin(task)
        handed_on = _HANDED_ON.findall(self._tasks[task].gold)
        absent = [name for name in handed_on if not _is_installed(name)]
        return sorted({*absent, *_NOT_FOUND.findall(self._gold.output)})


@cache
def _is_installed(program: str) -> bool:
    return sandbox.run(f"command -v {program}", sandbox.archive_of([])).status == 0
