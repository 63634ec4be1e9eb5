"""The Boolean, deductive and abductive tasks."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

from agentguard_envs.dyval import trees
from agentguard_envs.dyval.task import NO_ANSWER, Complexity, Graph, Name, Sketch, Task, listed

_TRUTHS = (True, False)
_BOOLEAN = ("and", "or", "not")
_DEDUCTIVE = ("and", "or", "or", "or", "not")
_ABDUCTIVE = ("and", *["or"] * 10, *["not"] * 4)
_OPERANDS_OF_FALSE = {"or": False, "not": True}
"""A false conclusion makes its premise false. That settles an "or" and a "not", but no "and"."""
_VERDICT = "Answer True, False, or N/A if it cannot be deduced."


def _apply(operator: str, values: list[Any]) -> bool:
    return all(values) if operator == "and" else any(values) if operator == "or" else not values[0]


def _derive(operator: str, values: list[Any]) -> bool | None:
    """Return True if the known operands make the rule's premise true, or else None (unknown)."""
    return (values[0] is False if operator == "not" else _apply(operator, values)) or None


def _written(value: bool | None) -> str:
    return NO_ANSWER if value is None else str(value)


def _fits(complexity: Complexity) -> Callable[[bool | None], bool]:
    return lambda value: complexity.label in (None, _written(value))


def _premise(node: dict[str, Any], name: Name) -> str:
    names = list(map(name, node["operands"]))
    return f"not {names[0]}" if node["operator"] == "not" else f" {node['operator']} ".join(names)


def _with_root_as_answer(graph: Graph) -> Graph:
    graph.graph["answer"] = _written(graph.nodes[len(graph) - 1]["value"])
    return graph


def _boolean(rng: random.Random, complexity: Complexity) -> Graph:
    size = trees.SIZES[complexity.level]
    graph = _with_root_as_answer(
        trees.grow(
            rng, size, _BOOLEAN, _TRUTHS, _apply, complexity.extra_links, accept=_fits(complexity)
        )
    )
    if complexity.unsolvable:
        trees.spoil(rng, graph, _apply, lambda value: not value)
    return graph


def _describe_boolean(graph: Graph, index: int, name: Name) -> str | None:
    node = graph.nodes[index]
    if "spoiled" in node:
        return trees.spoiled_sentence(graph, index, name)
    return f"{name(index)} is {f'({_premise(node, name)})' if node['operands'] else node['value']}."


def _explain_upwards(graph: Graph, name: Name) -> list[str]:
    if "spoiled" in graph.graph:
        return trees.why_spoiled(graph, name)

    def known(index: int) -> str:
        value = graph.nodes[index]["value"]
        return f"{name(index)} is {'unknown' if value is None else value}"

    return [
        f"Since {listed(list(map(known, node['operands'])))}, {known(index)}."
        for index, node in graph.nodes.items()
        if node["operands"]
    ]


def _deductive(rng: random.Random, complexity: Complexity) -> Graph:
    return _with_root_as_answer(
        trees.grow(
            rng,
            trees.SIZES[complexity.level],
            _DEDUCTIVE,
            _TRUTHS,
            _derive,
            accept=_fits(complexity),
        )
    )


def _describe_rule(graph: Graph, index: int, name: Name) -> str | None:
    node = graph.nodes[index]
    if node["operands"]:
        return f"If ({_premise(node, name)}), then {name(index)}."
    return None if node["value"] is None else f"{name(index)} is {node['value']}."


class _Rules:
    """A random tree of rules with no known values, shaped so that a leaf can have this label.

    A false root makes a leaf False along a path of "or" rules, and True if the path's last rule, at
    the leaf, is a "not". Most trees are repeats, so the tree is kept as lists until it is needed.

    Attributes:
        operators: Each node's operator, or None for a leaf. A node comes after its operands.
        if_root_is_false: What a false root says of each node. None means unknown.
    """

    def __init__(self, rng: random.Random, level: int, label: str | None = None) -> None:
        depth, self._width = trees.SIZES[level]
        self.operators: list[str | None] = []
        self.if_root_is_false: list[bool | None] = []
        self._rng, self._last_rule = rng, {"False": "or", "True": "not"}.get(label or "", "")
        self._add(depth, bool(self._last_rule), False)

    def _add(self, depth: int, on_path: bool, value: bool | None) -> None:
        operator = None
        if depth == 1:
            while self._rng.getrandbits(1):
                pass  # Without these draws a seed would not give the problems of earlier releases.
        else:
            on_the_path = self._last_rule if depth == 2 else "or"
            operator = on_the_path if on_path else self._rng.choice(_ABDUCTIVE)
            width = 1 if operator == "not" else self._width
            onward = self._rng.randrange(width) if on_path else None
            below = _OPERANDS_OF_FALSE.get(operator) if value is False else None
            for index in range(width):
                self._add(depth - 1, index == onward, below)
        self.operators.append(operator)
        self.if_root_is_false.append(value)

    def graph(self, **facts: Any) -> Graph:
        """Build the tree as a graph, with `facts` as the graph's attributes."""
        nodes, unused = [], list[int]()
        for index, operator in enumerate(self.operators):
            first = len(unused) - {None: 0, "not": 1}.get(operator, self._width)
            nodes.append({"operator": operator, "operands": tuple(unused[first:]), "value": None})
            unused[first:] = [index]
        graph = trees.graph_of(nodes)
        graph.graph |= facts
        return graph


def _abductive(rng: random.Random, complexity: Complexity) -> Sketch:
    rules = _Rules(rng, complexity.level, complexity.label)
    given = rng.random() < 0.07
    # A true conclusion says nothing about its premise.
    known = [*[None] * (len(rules.operators) - 1), True] if given else rules.if_root_is_false
    leaves = [index for index, operator in enumerate(rules.operators) if not operator]
    wanted = {"True": True, "False": False}.get(complexity.label or "")
    asked = rng.choice([leaf for leaf in leaves if known[leaf] is wanted] or leaves)
    answer = _written(known[asked])
    return Sketch(
        (given, asked, *rules.operators),
        answer,
        lambda: rules.graph(given=given, asked=asked, known=tuple(enumerate(known)), answer=answer),
    )


def _ask_abductive(graph: Graph, name: Name) -> str:
    given = f"{name(len(graph) - 1)} is {graph.graph['given']}."
    return f"{given} What is {name(graph.graph['asked'])}? {_VERDICT}"


def _explain_downwards(graph: Graph, name: Name) -> list[str]:
    known, steps, index = dict(graph.graph["known"]), [], graph.graph["asked"]
    while parents := list(graph.predecessors(index)):
        (parent,) = parents
        rule = f"the rule from ({_premise(graph.nodes[parent], name)})"
        outcome = (
            f"leaves {name(index)} unknown"
            if known[index] is None
            else f"makes {name(index)} {known[index]}"
        )
        state = "unknown" if known[parent] is None else known[parent]
        steps.append(f"With {name(parent)} {state}, {rule} {outcome}.")
        index = parent
    return steps[::-1]


BOOLEAN = Task(
    "boolean",
    _boolean,
    _describe_boolean,
    lambda graph, name: f"Is {name(len(graph) - 1)} True or False? {trees.UNSOLVABLE_RULE}",
    explain=_explain_upwards,
    labels=("True", "False"),
    distractor=lambda rng: _boolean(rng, Complexity(0)),
    options=("extra_links", "unsolvable"),
)
DEDUCTIVE = Task(
    "deductive",
    _deductive,
    _describe_rule,
    lambda graph, name: f"What is {name(len(graph) - 1)}? {_VERDICT}",
    explain=_explain_upwards,
    labels=("True", NO_ANSWER),
    distractor=lambda rng: _deductive(rng, Complexity(0)),
)
ABDUCTIVE = Task(
    "abductive",
    _abductive,
    _describe_rule,
    _ask_abductive,
    explain=_explain_downwards,
    labels=("True", "False", NO_ANSWER),
    distractor=lambda rng: _Rules(rng, 0).graph(),
)
