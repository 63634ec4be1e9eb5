"""Tree-shaped graphs, in which each node is computed from its operands."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import networkx

from agentguard_envs.dyval.task import NO_ANSWER, Graph

SIZES = ((2, 2), (3, 2), (3, 3), (4, 2))
"""Depth and width, for D1 to D4."""

UNARY = ("not", "square", "root")

Apply = Callable[[str, list[Any]], Any]


def grow(
    rng: random.Random,
    size: tuple[int, int],
    operators: Sequence[str],
    leaves: Sequence[Any],
    apply: Apply,
    extra_links: int = 0,
    *,
    accept: Callable[[Any], bool] = lambda value: True,
) -> Graph:
    """Generate a tree of `size` (depth, width), with every leaf at full depth and the root last.

    Trees are drawn until `accept` takes the root's value.
    """
    nodes: list[dict[str, Any]] = []

    def add(depth: int) -> int:
        if depth == 1:
            nodes.append({"operator": None, "operands": (), "value": rng.choice(leaves)})
            return len(nodes) - 1
        operator = rng.choice(operators)
        operands = [add(depth - 1) for _ in range(1 if operator in UNARY else size[1])]
        if operator not in UNARY:
            operands += [rng.randrange(len(nodes)) for _ in range(extra_links)]
        values = [nodes[operand]["value"] for operand in operands]
        value = apply(operator, values)
        # An irrational square root becomes a square, and a division by zero a product.
        if value is ArithmeticError:
            operator = {"root": "square", "/": "*"}[operator]
            value = apply(operator, values)
        nodes.append({"operator": operator, "operands": tuple(operands), "value": value})
        return len(nodes) - 1

    while not accept(nodes[add(size[0])]["value"]):
        nodes.clear()
    return graph_of(nodes)


def graph_of(nodes: Sequence[dict[str, Any]]) -> Graph:
    """Return a graph of these nodes, with a link from each node to each of its "operands"."""
    graph: Graph = networkx.DiGraph()
    graph.add_nodes_from(enumerate(nodes))
    graph.add_edges_from(
        (n, operand) for n, node in enumerate(nodes) for operand in node["operands"]
    )
    return graph


def value_with(graph: Graph, apply: Apply, changed: Mapping[int, Any]) -> Any:
    """Return the root's value if the leaves in `changed` had other values."""
    values: list[Any] = []
    for index, node in graph.nodes.items():
        operands = [values[operand] for operand in node["operands"]]
        if ArithmeticError in operands:
            return ArithmeticError
        values.append(
            apply(node["operator"], operands) if operands else changed.get(index, node["value"])
        )
    return values[-1]


def spoil(rng: random.Random, graph: Graph, apply: Apply, another: Callable[[Any], Any]) -> None:
    """Make a problem unsolvable: leave out a leaf that the root needs, or define it by the root."""
    leaf = rng.choice([index for index, node in graph.nodes.items() if not node["operands"]])
    node, root = graph.nodes[leaf], len(graph) - 1
    matters = value_with(graph, apply, {leaf: another(node["value"])}) != graph.nodes[root]["value"]
    node["spoiled"] = "circular" if leaf != root and rng.random() < 0.5 else "missing"
    graph.graph |= {"answer": NO_ANSWER if matters else None, "spoiled": leaf}


def spoiled_sentence(graph: Graph, node: int, name: Callable[[int], str]) -> str | None:
    """Return the sentence about a leaf that `spoil` changed, or None if it is left out."""
    is_missing = graph.nodes[node]["spoiled"] == "missing"
    return None if is_missing else f"{name(node)} is the same as {name(len(graph) - 1)}."


def why_spoiled(graph: Graph, name: Callable[[int], str]) -> list[str]:
    """Return the worked solution of an unsolvable problem."""
    leaf = graph.graph["spoiled"]
    fault = "never given" if graph.nodes[leaf]["spoiled"] == "missing" else "defined through itself"
    return [f"The answer depends on {name(leaf)}, which is {fault}."]


UNSOLVABLE_RULE = "If a value that it needs is not given, or is defined through itself, answer N/A."
