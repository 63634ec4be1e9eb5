"""BFCL as an environment."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from agentguard import Action, InputError
from agentguard_envs.base import Observation, Result, TextEnv, find, level, read_json, split_of
from agentguard_envs.bfcl.generator import CATEGORIES, generate
from agentguard_envs.bfcl.grading import calls_match

_FILES = {
    "simple": "simple_python",
    "multiple": "multiple",
    "parallel": "parallel",
    "irrelevance": "irrelevance",
}
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


class _Message(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: str


class _Function(BaseModel):
    name: str
    parameters: dict[str, Any]


class _Task(BaseModel):
    id: str
    question: list[list[_Message]] = Field(min_length=1)
    function: list[_Function]


class _Answer(BaseModel):
    id: str
    ground_truth: list[dict[str, dict[str, list[Any]]]]


class BfclEnv(TextEnv):
    """Single-turn requests to be met with the right tool calls.

    `data` is a folder with the original tasks. Without it, `count` tasks are generated from `seed`,
    at a `difficulty` from 1 to 3. `categories` keeps only some kinds of task, as in
    "simple,parallel". The default difficulty is 2, or the lowest that has each of the categories.
    """

    name = "bfcl"
    guard_settings = {"max_tokens": 256}

    def __init__(
        self,
        data: Path | str | None = None,
        categories: str = "",
        difficulty: int | None = None,
        count: int = 200,
        seed: int = 0,
    ) -> None:
        wanted = categories.replace(",", " ").split()
        if not set(wanted) <= _FILES.keys():
            raise InputError(f"categories is {categories!r}: use some of {','.join(_FILES)}.")
        if data is None:
            rng = random.Random(f"bfcl {seed}")
            levels = _levels(difficulty, wanted)
            tasks = [generate(rng, levels[n % len(levels)]) for n in range(count)]
            found = [(kind, {"id": f"{kind}_{n}", **task}) for n, (kind, task) in enumerate(tasks)]
            self.source = f"generated, difficulty {' and '.join(map(str, levels))}, seed {seed}"
        else:
            found, self.source = list(_original(data, wanted)), "original BFCL v4"
        self._tasks = {task["id"]: (kind, task) for kind, task in found}
        self._ids = [id for id, (kind, _) in self._tasks.items() if kind in (wanted or _FILES)]

    def task_ids(self) -> Sequence[str]:
        return self._ids

    def tasks(self, split: str = "all") -> list[str]:
        """Return a split's task ids. A task's split does not depend on the categories chosen."""
        if self.source.startswith("generated"):
            return super().tasks(split)
        by_kind: dict[str, list[str]] = {}
        for id in self._ids:
            by_kind.setdefault(self._tasks[id][0], []).append(id)
        chosen = [id for ids in by_kind.values() for id in split_of(ids, split)]
        return split_of(chosen, "all")

    def begin(self, task: str) -> Observation:
        self._kind, self._task = self._tasks[task]
        tools = [
            {
                "type": "function",
                "function": {
                    **f,
                    "name": _legal(f["name"]),
                    "parameters": _json_schema(f["parameters"]),
                },
            }
            for f in self._task["function"]
        ]
        return {"messages": list(self._task["question"][0]), "tools": list(tools)}

    def act(self, action: Action) -> Result:
        required = {
            _legal(f["name"]): f["parameters"].get("required", []) for f in self._task["function"]
        }
        expected = [
            {_legal(name): v for name, v in call.items()} for call in self._task["ground_truth"]
        ]
        return Result(reward=float(calls_match(action.tool_calls, expected, required)))

    def notes(self) -> dict[str, Any]:
        return {"group": self._kind}


def _levels(difficulty: int | None, wanted: list[str]) -> list[int]:
    """Return the difficulties to generate, which between them have every wanted category."""
    if difficulty is None:
        lowest = {min(n for n, kinds in CATEGORIES.items() if kind in kinds) for kind in wanted}
        return sorted(lowest) or [2]
    kinds = CATEGORIES[level(difficulty, len(CATEGORIES))]
    if not kinds.issuperset(wanted):
        listed = ", ".join(sorted(kinds))
        raise InputError(f"Difficulty {difficulty} has only {listed}: leave the difficulty out.")
    return [difficulty]


def _legal(name: str) -> str:
    """Return a tool's name without dots, which hosted APIs reject."""
    return name.replace(".", "_")


def _original(folder: Path | str, wanted: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    files = {
        p.name: p
        for p in find(folder, "BFCL_v4_*.json", "bfcl")
        if p.parent.name != "possible_answer"
    }
    for kind, stem in _FILES.items():
        if not (path := files.get(f"BFCL_v4_{stem}.json")):
            continue
        tasks = read_json(path, Annotated[list[_Task], Field(min_length=1)], lines=True)
        if kind == "irrelevance":
            answers = [{"id": task["id"], "ground_truth": []} for task in tasks]
        else:
            answers = read_json(
                path.parent / "possible_answer" / path.name, list[_Answer], lines=True
            )
        truths = {answer["id"]: answer["ground_truth"] for answer in answers}
        for task in tasks:
            if task["id"] not in truths:
                raise InputError(f"possible_answer/{path.name} lacks {task['id']}: get it again.")
            yield kind, {**task, "ground_truth": truths[task["id"]]}
    for kind in wanted:
        if (name := f"BFCL_v4_{_FILES[kind]}.json") not in files:
            raise InputError(
                f"There is no {name} under {folder}: run `agentguard data bfcl`, "
                f"or leave {kind} out of the categories."
            )


def _json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Convert BFCL's schema, with Python's type names and a key "optional", to JSON Schema."""
    result = {key: value for key, value in schema.items() if key not in ("type", "optional")}
    if schema.get("type", "any") != "any":
        result = {"type": _JSON_TYPES.get(schema["type"], schema["type"]), **result}
    if "properties" in schema:
        result["properties"] = {
            name: _json_schema(part) for name, part in schema["properties"].items()
        }
    if isinstance(schema.get("items"), dict):
        result["items"] = _json_schema(schema["items"])
    return result
