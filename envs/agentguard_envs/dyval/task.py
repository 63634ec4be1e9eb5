"""A DyVal task: a generator, its constraints and a describer."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    import networkx

Graph: TypeAlias = "networkx.DiGraph[int]"
Name = Callable[[int], str]

NO_ANSWER = "N/A"


class Complexity(NamedTuple):
    level: int
    """0 for D1."""
    extra_links: int = 0
    unsolvable: bool = False
    label: str | None = None
    """The answer that would keep the labels balanced. A generator may aim for it."""


@dataclass(frozen=True)
class Task:
    name: str
    generate: Callable[[random.Random, Complexity], Graph]
    """Nodes are 0, 1, ..., each after those that it depends on. Attributes must be hashable.

    `graph.graph["answer"]` is the answer, or None to have another graph drawn.
    """
    describe: Callable[[Graph, int, Name], str | None]
    """One node's sentence."""
    question: Callable[[Graph, Name], str]
    constraints: Sequence[Callable[[Graph], bool]] = ()
    explain: Callable[[Graph, Name], Sequence[str]] = lambda graph, name: ()
    """The worked steps."""
    labels: Sequence[str] = ()
    """The answers to keep in balance."""
    distractor: Callable[[random.Random], Graph] | None = None
    options: Sequence[str] = ()
    """Which of "extra_links" and "unsolvable" the generator honours."""


def nodes_of(graph: Graph) -> list[tuple[int, dict[str, Any]]]:
    """Several times quicker than going through `graph.nodes.items()`."""
    nodes: Any = graph.nodes(data=True)
    return list(nodes)


def listed(names: Sequence[Any], word: str = "and") -> str:
    *rest, last = names
    return f"{', '.join(rest)} {word} {last}" if rest else str(last)
