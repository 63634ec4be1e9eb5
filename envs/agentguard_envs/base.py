"""The base class of every environment: a conversation, behind Gymnasium's interface."""

from __future__ import annotations

import json
import random
import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import gymnasium
from pydantic import TypeAdapter, ValidationError

from agentguard import Action, Decision, Guard, InputError
from agentguard.messages import Extractor, Toolbox, text_of
from agentguard.models import Message, Sample
from agentguard.selection import Reader

SPLITS = ("dev", "test", "all")


class Observation(TypedDict):
    """What an agent sees: the conversation so far and the tools, in OpenAI's format."""

    messages: list[Message]
    tools: list[Message]


Agent = Callable[[Observation], Decision | Action | str]


class Result(NamedTuple):
    """What follows an action: the text that the agent sees, the reward, and whether it is over."""

    text: str = ""
    reward: float = 0.0
    done: bool = True


class _InstancesOf(gymnasium.Space[Any]):
    def __init__(self, kind: Any) -> None:
        super().__init__()
        self._kind = kind

    def contains(self, x: Any) -> bool:
        return isinstance(x, self._kind)


class TextEnv(gymnasium.Env[Observation, Action | str]):
    """A set of tasks that an agent does by conversation.

    A subclass implements `task_ids`, `begin` and `act`. A task succeeds if its last reward is 1.
    """

    name = "custom"
    source = "custom"
    """The tasks' origin, with every option that changes them. Saved results are keyed by this."""
    max_steps = 1
    guard_settings: dict[str, Any] = {}
    """The keywords that a `Guard` needs to read this environment's actions, such as `extract`."""
    selects_trajectories = False
    """Whether a policy chooses among whole episodes, and not among actions at each step."""
    paper_policies: Sequence[str] = ("greedy", "sc", "soft-sc", "adaptive-sc", "adaptive-soft-sc")
    """The policies that `benchmark` compares if it is given none."""
    history_characters = 12_000
    """The oldest turns are dropped once the history is longer. The opening messages stay."""

    recipe: Callable[[], TextEnv] | None = None
    """Builds the same environment on another machine. If None, the environment is pickled."""

    observation_space = _InstancesOf(dict)
    action_space = _InstancesOf(Action | str)

    def __init_subclass__(cls) -> None:
        if cls.name == TextEnv.name:
            cls.name = cls.__name__

    @abstractmethod
    def task_ids(self) -> Sequence[str]:
        """Return the id of every task."""

    @abstractmethod
    def begin(self, task: str) -> Observation:
        """Start the task with this id, and return what the agent sees first."""

    @abstractmethod
    def act(self, action: Action) -> Result:
        """Carry out the agent's action in the current task."""

    def notes(self) -> dict[str, Any]:
        """Return facts about the current task, for the report.

        The report breaks results down by "group". "trivial" marks a task that doing nothing passes.
        """
        return {}

    def missing_programs(self, task: str) -> list[str]:
        """Return the programs that are needed to grade a task, and that this machine lacks.

        `benchmark` leaves such a task out.
        """
        return []

    def agent_of(self, guard: Guard) -> Agent:
        """Return an agent that lets `guard` choose each action."""
        return lambda observation: guard.decide(observation["messages"], observation["tools"])

    def _reader(self) -> Reader:
        """Return a reader that picks the action out of a reply, as a guard does."""
        extract, tools = self.guard_settings.get("extract"), Toolbox(self._observation["tools"])
        return Reader(tools, Extractor.of(extract) if extract else None)

    def tasks(self, split: str = "all") -> list[str]:
        """Return the task ids of a split: "dev" (a quarter), "test" or "all".

        They are shuffled with a fixed seed, so the first few are a fair sample.
        """
        ids = self.task_ids()
        if not self.source.startswith("generated") or split not in ("dev", "test"):
            return split_of(ids, split)
        # A task's own number decides its split, so changing `count` moves no task between splits.
        is_dev = {id for id in ids if int(re.findall(r"\d+", id)[-1]) % 4 == 0}
        return split_of([id for id in ids if (id in is_dev) == (split == "dev")], "all")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start the task `options["task"]`, or one drawn by `seed`. Return it with its notes."""
        super().reset(seed=seed)
        ids = self.task_ids()
        task = (options or {}).get("task") or ids[int(self.np_random.integers(len(ids)))]
        if task not in ids:
            raise InputError(f"{self.name} has no task {task!r}: take one from tasks().")
        self._observation, self._steps_left = self.begin(task), self.max_steps
        self._opening = len(self._observation["messages"])
        return self._observation, {"task": task, "source": self.source, **self.notes()}

    def step(self, action: Action | str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Take an action, or a model's raw reply, and return Gymnasium's five values."""
        if not getattr(self, "_steps_left", 0):
            raise InputError("No episode is under way: call reset() first.")
        action = self._reader().read(Sample(action)).action if isinstance(action, str) else action
        text, reward, done = self.act(action)
        self._steps_left = 0 if done else self._steps_left - 1
        messages = self._observation["messages"]
        opening, turns = messages[: self._opening], messages[self._opening :]
        said = action.to_message()
        turns += [said, *_answers(said, text)]
        size = sum(len(text_of(message)) for message in turns)
        while size > self.history_characters and sum(map(_is_action, turns)) > 1:
            size -= len(text_of(turns.pop(0)))
            while not _is_action(turns[0]):
                size -= len(text_of(turns.pop(0)))
        self._observation = {**self._observation, "messages": opening + turns}
        truncated = not done and not self._steps_left
        return self._observation, reward, done, truncated, {"success": reward >= 1}


def _is_action(message: Message) -> bool:
    return bool(message["role"] == "assistant")


def _answers(said: Message, text: str) -> list[Message]:
    """Return the messages that answer an action. Providers want a result for each call."""
    return [
        {"role": "tool", "tool_call_id": call["id"], "content": "See above." if at else text}
        for at, call in enumerate(said.get("tool_calls", ()))
    ] or [{"role": "user", "content": text}]


def split_of(tasks: Sequence[str], split: str) -> list[str]:
    """Shuffle task ids with a fixed seed, and return those of a split."""
    if split not in SPLITS:
        raise InputError(f"Unknown split {split!r}: use {', '.join(SPLITS)}.")
    ids = list(tasks)
    random.Random(0).shuffle(ids)
    return {"dev": ids[: len(ids) // 4], "test": ids[len(ids) // 4 :], "all": ids}[split]


def chat(system: str, *turns: str) -> Observation:
    """Build an observation from a system message and alternating turns, the user's first."""
    roles = ("user", "assistant")
    messages = [{"role": roles[index % 2], "content": text} for index, text in enumerate(turns)]
    return {"messages": [{"role": "system", "content": system}, *messages], "tools": []}


def find(folder: Path | str, pattern: str, env: str) -> list[Path]:
    """Return the files that match `pattern` at any depth of a data folder, or raise an error."""
    if found := sorted(Path(folder).expanduser().rglob(pattern)):
        return found
    raise InputError(f"There is no {pattern} under {folder}: run `agentguard data {env}`.")


def read_json(path: Path, shape: Any = Any, *, lines: bool = False) -> Any:
    """Read a JSON or JSON Lines file, after checking that it fits the pydantic type `shape`."""
    place = str(path)
    try:
        if lines:
            value = []
            for number, line in enumerate(path.read_text("utf-8-sig").split("\n"), 1):
                place = f"{path}, line {number}"
                if line.strip():
                    value.append(json.loads(line))
        else:
            value = json.loads(path.read_bytes())
        TypeAdapter(shape).validate_python(value, strict=True)
    except ValidationError as error:
        fault = error.errors()[0]
        where = "/".join(map(str, fault["loc"])) or "its top level"
        raise InputError(f"Cannot use {path} at {where} ({fault['msg']}): get it again.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {place} ({error}): give a whole UTF-8 JSON file.") from error
    return value


def level(difficulty: int, highest: int) -> int:
    """Return `difficulty`, after checking that it is between 1 and `highest`."""
    if difficulty not in range(1, highest + 1):
        raise InputError(f"difficulty is {difficulty!r}: use 1 to {highest}.")
    return difficulty
