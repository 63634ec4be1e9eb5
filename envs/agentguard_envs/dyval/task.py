"""A DyVal task: a generator, its constraints and a describer."""

from __future__ import annotations

import random
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    import networkx

Graph: TypeAlias = "networkx.DiGraph[int]"
Name = Callable[[int], str]

NO_ANSWER = "N/A"


class Complexity(NamedTuple):
    """What kind of graph a task's generator is asked for."""

    level: int
    """0 for D1."""
    extra_links: int = 0
    unsolvable: bool = False
    label: str | None = None
    """The answer that would keep the labels balanced. A generator may aim for it."""


class Sketch(NamedTuple):
    """A graph that is not built yet. Generators that often repeat themselves save time with it."""

    shape: Hashable
    """Equal for two sketches of the same graph."""
    answer: str | None
    build: Callable[[], Graph]

    @classmethod
    def of(cls, graph: Graph) -> Sketch:
        """Return the sketch of a graph that is built already."""
        nodes = [tuple(node.values()) for _, node in nodes_of(graph)]
        links = [tuple(targets) for _, targets in graph.adjacency()]
        shape = hash((*graph.graph.values(), *nodes, *links))
        return cls(shape, graph.graph["answer"], lambda: graph)


@dataclass(frozen=True)
class Task:
    """A kind of problem: how to generate its graph, and how to put that graph into words."""

    name: str
    generate: Callable[[random.Random, Complexity], Graph | Sketch]
    """Nodes are 0, 1, ..., each after those that it depends on. Attributes must be hashable.

    `graph.graph["answer"]` is the answer, or None to have another graph drawn.
    """
    describe: Callable[[Graph, int, Name], str | None]
    """Returns the sentence about one node, if it has one."""
    question: Callable[[Graph, Name], str]
    constraints: Sequence[Callable[[Graph], bool]] = ()
    explain: Callable[[Graph, Name], Sequence[str]] = lambda graph, name: ()
    """Returns the steps of a worked solution."""
    labels: Sequence[str] = ()
    """The possible answers, if they should be equally common."""
    distractor: Callable[[random.Random], Graph] | None = None
    options: Sequence[str] = ()
    """Which of "extra_links" and "unsolvable" the generator honours."""


def nodes_of(graph: Graph) -> list[tuple[int, dict[str, Any]]]:
    """Return each node with its attributes, several times faster than `graph.nodes.items()`."""
    nodes: Any = graph.nodes(data=True)
    return list(nodes)


def listed(names: Sequence[Any], word: str = "and") -> str:
    """Join names as in a sentence: "a, b and c"."""
    *rest, last = names
    return f"{', '.join(rest)} {word} {last}" if rest else str(last)
