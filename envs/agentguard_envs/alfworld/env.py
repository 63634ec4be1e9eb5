"""ALFWorld as an environment."""

from __future__ import annotations

import random
import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from agentguard import Action, Decision, Guard
from agentguard._internal.flow import run
from agentguard.errors import needs_extra
from agentguard.models import Prompt
from agentguard_envs.alfworld.engine import Engine
from agentguard_envs.alfworld.generator import generate
from agentguard_envs.alfworld.thoughts import LookAhead, is_thought
from agentguard_envs.base import (
    Agent,
    Observation,
    Result,
    TextEnv,
    chat,
    find,
    level,
    read_json,
    split_of,
)

_SYSTEM = (
    "You do a household task by giving one command a turn: go to R, open R, close R, "
    "take O from R, put O in/on R, heat O with R, cool O with R, clean O with R, use O, "
    "look or inventory. You must take an object before you can do anything with it. "
    'A line that starts with "think:" is a note to yourself.'
)
_EXAMPLE = (
    "You are in the middle of a room. You see a bathtub 1, a shelf 1, and a sinkbasin 1.\n\n"
    "Your task is to: clean some cloth and put it in bathtub.",
    "think: I must find a cloth, clean it at the sinkbasin, and bring it to the bathtub.",
    "OK.",
    "go to shelf 1",
    "On the shelf 1, you see a cloth 1.",
    "take cloth 1 from shelf 1",
    "You pick up the cloth 1 from the shelf 1.",
    "go to sinkbasin 1",
    "On the sinkbasin 1, you see nothing.",
    "clean cloth 1 with sinkbasin 1",
    "You clean the cloth 1 using the sinkbasin 1.",
    "go to bathtub 1",
    "On the bathtub 1, you see nothing.",
    "put cloth 1 in/on bathtub 1",
    "You are in the middle of a room. You see a desk 1, a drawer 1, a safe 1, and a sofa 1.\n\n"
    "Your task is to: put some watch on sofa.",
    "go to desk 1",
    "On the desk 1, you see a pen 2.",
    "go to drawer 1",
    "The drawer 1 is closed.",
    "open drawer 1",
    "You open the drawer 1. The drawer 1 is open. In it, you see a book 1, and a watch 3.",
    "take watch 3 from drawer 1",
    "You pick up the watch 3 from the drawer 1.",
    "go to sofa 1",
    "On the sofa 1, you see a pillow 1.",
    "put watch 3 in/on sofa 1",
)
_LINE = re.compile(r"(?P<action>[^\s>].*)(?P<end>\n)?")
_PLACING = re.compile(r"(?:put|move) (.+?) (?:in/on|in|on|to) (.+)")
_ARRIVAL = re.compile(r"^You arrive at [^.]*\. ")
_GIVES_UP = re.compile(r"task (?:is |has been )?(?:completed|failed)", re.IGNORECASE)
_IDLE = ("Nothing happens.", "OK.")
_IDLE_IN_A_ROW = 5
_FOLDERS = {"dev": "valid_train", "test": "valid_unseen"}


class AlfWorldEnv(TextEnv):
    """Household tasks, done with one text command a turn.

    `data` is a folder with the original tasks. Without it, `count` tasks are generated from `seed`,
    at a `difficulty` from 1 to 3.
    """

    name = "alfworld"
    max_steps = 29
    paper_policies = ("greedy", "sc", "soft-sc", "adaptive-sc", "adaptive-soft-sc:3.5")
    guard_settings = {"extract": _LINE, "max_tokens": 100}

    def __init__(
        self, data: Path | str | None = None, difficulty: int = 2, count: int = 200, seed: int = 0
    ) -> None:
        with needs_extra("alfworld", "ALFWorld"):
            for package in ("alfworld", "textworld"):
                if not find_spec(package):
                    raise ModuleNotFoundError(name=package)
        self._engine, self._difficulty, self._seed = Engine(), level(difficulty, 3), seed
        self._files: dict[str, Path] = {}
        self.source = f"generated, difficulty {difficulty}, seed {seed}"
        if data is not None:
            games = (
                path
                for folder in find(data, "valid_[ut]*", self.name)
                for path in folder.rglob("game.tw-pddl")
            )
            self._files = {"/".join(path.parts[-4:-1]): path for path in sorted(games)}
            find(data, "game.tw-pddl", self.name)
            self.source = "original ALFWorld"
        self._ids = list(self._files) if data is not None else list(map(str, range(count)))

    def task_ids(self) -> Sequence[str]:
        return self._ids

    def tasks(self, split: str = "all") -> list[str]:
        """For the original games, "dev" is valid_train and "test" is valid_unseen."""
        if self._files and split in _FOLDERS:
            return split_of([id for id in self._ids if id.startswith(_FOLDERS[split])], "all")
        return super().tasks(split)

    def begin(self, task: str) -> Observation:
        if self._files:
            game = read_json(self._files[task])
        else:
            game, self.walkthrough = generate(
                random.Random(f"alfworld {self._seed} {task}"), self._difficulty
            )
        # Newer games take "move X to Y", and older ones "put X in/on Y".
        self._placing = (
            "move {} to {}" if '"move {o} to {r}"' in game["grammar"] else "put {} in/on {}"
        )
        self._task, self._idle = task, 0
        return chat(_SYSTEM, *_EXAMPLE, self._engine.start(game)["text"].partition("\n\n")[2])

    def act(self, action: Action) -> Result:
        """Play a command. The task also ends if the agent gives up or idles five turns in a row."""
        command = action.text.strip().lstrip("> ").lower().rstrip(".")
        if is_thought(command):
            text, won = "OK.", False
        else:
            placing = _PLACING.fullmatch(command)
            state = self._engine.step(
                self._placing.format(*placing.groups()) if placing else command
            )
            text, won = _ARRIVAL.sub("", state["text"]), state["won"]
        self._idle = self._idle + 1 if text in _IDLE else 0
        gives_up = is_thought(command) and bool(_GIVES_UP.search(command))
        return Result(text, float(won), won or gives_up or self._idle == _IDLE_IN_A_ROW)

    def notes(self) -> dict[str, Any]:
        return {"group": self._task.split("/")[1].partition("-")[0]} if self._files else {}

    def agent_of(self, guard: Guard) -> Agent:
        """Return an agent that judges each sampled thought by the action that it leads to."""
        assert guard.backend
        model = LookAhead(guard.backend)

        def agent(observation: Observation) -> Decision:
            decision, (sample, *_), *_ = run(
                guard.step(Prompt.checked(observation["messages"], None), model)
            )
            if isinstance(sample.native, list):
                # The thoughts behind the chosen action join the history, each as one turn.
                for thought in sample.native:
                    observation["messages"] += [
                        {"role": "assistant", "content": thought},
                        {"role": "user", "content": "OK."},
                    ]
            return decision

        return agent

    def close(self) -> None:
        self._engine.close()
