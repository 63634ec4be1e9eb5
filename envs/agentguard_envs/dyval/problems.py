"""Turning a task's graphs into prompts, and grading the answers."""

from __future__ import annotations

import random
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import product

from agentguard import InputError
from agentguard_envs.dyval import logic, maths, paths
from agentguard_envs.dyval.task import Complexity, Graph, Sketch, Task

TASKS = {
    task.name: task
    for task in (
        maths.ARITHMETIC,
        maths.LINEAR_EQUATION,
        logic.BOOLEAN,
        logic.DEDUCTIVE,
        logic.ABDUCTIVE,
        paths.REACHABILITY,
        paths.MAX_SUM_PATH,
    )
}
LEVELS = ("D1", "D2", "D3", "D4")
ORDERS = ("topological", "reversed", "random")
PROMPTS = {
    "zero-shot": "Give only the answer, between <<< and >>>.",
    "chain-of-thought": "Think step by step, and end with the answer between <<< and >>>.",
    "few-shot": "Work it out as in the examples, and end with the answer between <<< and >>>.",
    "least-to-most": (
        "First list the simpler questions that this one rests on. Answer them in turn, "
        "from the simplest, and end with the answer between <<< and >>>."
    ),
}
ANSWER = re.compile(r"<<<(?! and >>>)(?P<action>[^<>\n]+)(?P<end>>>>)")

_NAMES = list(map("".join, product("bcdfghjklmnpqrstvwz", repeat=3)))
_EXAMPLES = 3
_REPEATS_BEFORE_GIVING_UP = 200
_MOST_ATTEMPTS = 20_000


@dataclass
class Problem:
    """One problem. `text` states it, and `prompt` adds any examples and the instruction."""

    task: Task
    graph: Graph
    names: list[str]
    text: str
    prompt: str

    @property
    def answer(self) -> str:
        """The right answer."""
        return str(self.graph.graph["answer"])

    @property
    def solution(self) -> str:
        """The worked steps, ending with the answer between <<< and >>>."""
        steps = self.task.explain(self.graph, self.names.__getitem__)
        return "\n".join([*steps, f"<<<{self.answer}>>>"])

    def as_chat(self) -> list[dict[str, str]]:
        """Return the problem and its solution as two messages, for fine-tuning."""
        asked = f"{self.text}\n{PROMPTS['chain-of-thought']}"
        return [{"role": "user", "content": asked}, {"role": "assistant", "content": self.solution}]


def generate(
    task: str | Task,
    level: str = "D1",
    n: int = 1,
    *,
    seed: int | str = 0,
    order: str = "topological",
    prompt: str = "zero-shot",
    extra_links: int = 0,
    distractors: int = 0,
    unsolvable: float = 0.0,
) -> Iterator[Problem]:
    """Yield `n` problems of a task, with balanced answers and no repeats while new ones remain.

    `order` is the order of the sentences. `extra_links` adds links to the graph, `distractors` adds
    unrelated graphs, and `unsolvable` is the share of problems that have no answer.
    """
    level = level.upper()
    choices = [
        ("level", level, LEVELS),
        ("order", order, ORDERS),
        ("prompt", prompt, tuple(PROMPTS)),
    ]
    for what, value, known in [
        *choices,
        *([] if isinstance(task, Task) else [("task", task, tuple(TASKS))]),
    ]:
        if value not in known:
            raise InputError(f"Unknown {what} {value!r}: use one of {', '.join(known)}.")
    task = TASKS[task] if isinstance(task, str) else task
    offered = [*task.options, *(["distractors"] if task.distractor else [])]
    for option, wanted, most in [
        ("extra_links", extra_links, 10),
        ("unsolvable", unsolvable, 1),
        ("distractors", distractors, 100),
    ]:
        if not 0 <= wanted <= most:
            raise InputError(f"{option} is {wanted}: use 0 to {most}.")
        if wanted and option not in offered:
            raise InputError(f"The {task.name} task has no {option}: leave that out.")

    def stream(seed: object, count: int, ending: str, before: str = "") -> Iterator[Problem]:
        # Graphs have their own random stream, so every order and prompt gets the same graphs.
        shapes, words = (
            random.Random(f"{task.name} {level} {seed} {use}") for use in ("graph", "text")
        )
        source = _Graphs(task, shapes)
        for _ in range(count):
            graph = source.next(LEVELS.index(level), extra_links, shapes.random() < unsolvable)
            names, text = _describe(task, graph, words, order, distractors)
            yield Problem(task, graph, names, text, f"{before}{text}\n{ending}")

    examples = stream("examples", _EXAMPLES if prompt == "few-shot" else 0, "")
    before = "".join(f"Example:\n{e.text}\n{e.solution}\n\n" for e in examples)
    return stream(seed, n, PROMPTS[prompt], before and f"{before}Problem:\n")


class _Graphs:
    def __init__(self, task: Task, rng: random.Random) -> None:
        self._task, self._rng = task, rng
        self._labels: list[str] = []
        self._seen: set[Hashable] = set()
        self._exhausted: set[Complexity] = set()

    def next(self, level: int, extra_links: int, unsolvable: bool) -> Graph:
        task = self._task
        if not self._labels:
            self._labels = self._rng.sample(task.labels, len(task.labels))
        label = self._labels.pop() if self._labels and not unsolvable else None
        complexity, repeats = Complexity(level, extra_links, unsolvable, label), 0
        for _ in range(_MOST_ATTEMPTS):
            drawn = task.generate(self._rng, complexity)
            shape, answer, build = drawn if isinstance(drawn, Sketch) else Sketch.of(drawn)
            if answer is None or label not in (None, answer):
                continue
            if shape in self._seen and complexity not in self._exhausted:
                repeats += 1
                if repeats == _REPEATS_BEFORE_GIVING_UP:
                    self._exhausted.add(complexity)
                continue
            graph = build()
            if all(constraint(graph) for constraint in task.constraints):
                self._seen.add(shape)
                return graph
        raise InputError(
            f"The {task.name} task finds no graph that meets its constraints: loosen them."
        )


def _describe(
    task: Task, graph: Graph, rng: random.Random, order: str, distractors: int
) -> tuple[list[str], str]:
    others = [task.distractor(rng) for _ in range(distractors)] if task.distractor else []
    names = rng.sample(_NAMES, sum(map(len, [graph, *others])))

    def sentences(part: Graph, own: list[str]) -> list[str]:
        return [line for node in part if (line := task.describe(part, node, own.__getitem__))]

    lines = sentences(graph, names)
    if order == "reversed":
        lines.reverse()
    elif order == "random":
        rng.shuffle(lines)
    spare = names[len(graph) :]
    for other in others:
        for line in sentences(other, spare):
            lines.insert(rng.randint(0, len(lines)), line)
        spare = spare[len(other) :]
    return names, "\n".join([*lines, task.question(graph, names.__getitem__)])


def is_right(reply: str, answer: str) -> bool:
    """Whether a reply's first <<<...>>>, or the whole reply if it has none, is the answer."""
    given = (match["action"] if (match := ANSWER.search(reply)) else reply).strip()
    try:
        truths = list(map(Fraction, answer.split()))
    except ValueError:
        return given.lower().rstrip(".") == answer.lower()
    if len(truths) == 1 and re.fullmatch(r"-?\d{1,3}(,\d{3})+(\.\d+)?", given):
        given = given.replace(",", "")
    parts = re.sub(r"[xy]\s*=", "", given).replace(",", " ").split()
    if re.match(r"y\s*=", given):
        parts.reverse()
    if len(parts) != len(truths) or not all(_NUMBER.fullmatch(part) for part in parts):
        return False
    tolerance = 1e-4 if len(truths) == 1 else 1e-3
    pairs = zip(map(Fraction, parts), truths, strict=True)
    return all(abs(value - truth) < tolerance * (abs(truth) + 1e-7) for value, truth in pairs)


_NUMBER = re.compile(
    r"[-+]?(\d{1,40}/[1-9]\d{0,40}|(\d{1,40}\.?\d{0,40}|\.\d{1,40})(e[-+]?\d{1,2})?)"
)
