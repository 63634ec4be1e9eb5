"""The reachability and max-sum-path tasks, on general acyclic graphs."""

from __future__ import annotations

import random

import networkx

from agentguard_envs.dyval.task import NO_ANSWER, Complexity, Graph, Name, Task, listed, nodes_of

_SIZES = ((7, 3), (10, 4), (15, 6), (20, 8))
"""For D1 to D4: the number of nodes, and the most links that one node can have."""


def _graph(rng: random.Random, nodes: int, most_links: int) -> tuple[Graph, list[tuple[int, ...]]]:
    """Return a random acyclic graph and each node's targets, which are always earlier nodes."""
    draw = rng.random
    targets = [
        tuple(
            sorted(
                {
                    t
                    for _ in range(1 + int(draw() * most_links))
                    if (t := int(draw() * nodes)) < node
                }
            )
        )
        for node in range(nodes)
    ]
    graph: Graph = networkx.DiGraph()
    graph.add_nodes_from((node, {"targets": own}) for node, own in enumerate(targets))
    graph.add_edges_from((node, target) for node, own in enumerate(targets) for target in own)
    return graph, targets


def _start_and_reach(rng: random.Random, targets: list[tuple[int, ...]]) -> tuple[int, set[int]]:
    start = rng.choice([node for node, own in enumerate(targets) if own] or [1])
    reach = {start}
    for node in range(start, -1, -1):
        if node in reach:
            reach.update(targets[node])
    return start, reach - {start}


def _reachability(rng: random.Random, complexity: Complexity) -> Graph:
    graph, targets = _graph(rng, *_SIZES[complexity.level])
    start, reach = _start_and_reach(rng, targets)
    # Ask only about a node before `start`. A later node is never reachable, so the order of the
    # lines would give the answer away.
    fitting = [node for node in range(start) if str(node in reach) == complexity.label]
    end = rng.choice(fitting or range(start))
    graph.graph |= {"start": start, "end": end, "answer": str(end in reach)}
    return graph


def _describe_links(graph: Graph, node: int, name: Name) -> str:
    own = graph.nodes[node]
    targets = list(map(name, own["targets"]))
    worth = f" is worth {own['worth']} and" if "worth" in own else ""
    return f"{name(node)}{worth} leads {f'to {listed(targets)}' if targets else 'nowhere'}."


def _ends(graph: Graph, name: Name) -> str:
    return f"from {name(graph.graph['start'])} to {name(graph.graph['end'])}"


def _explain_reach(graph: Graph, name: Name) -> list[str]:
    start, end = graph.graph["start"], graph.graph["end"]
    if networkx.has_path(graph, start, end):
        return [f"One path is {', '.join(map(name, networkx.shortest_path(graph, start, end)))}."]
    reached = list(map(name, sorted(networkx.descendants(graph, start)))) or ["nothing"]
    return [f"{name(start)} reaches only {listed(reached)}, and so not {name(end)}."]


def _valued(rng: random.Random, nodes: int, most_links: int) -> tuple[Graph, list[tuple[int, ...]]]:
    graph, targets = _graph(rng, nodes, most_links)
    for (_, node), worth in zip(nodes_of(graph), rng.choices(range(1, 11), k=nodes), strict=True):
        node["worth"] = worth
    return graph, targets


def _best_sums(graph: Graph, end: int) -> dict[int, int]:
    sums = {end: graph.nodes[end]["worth"]}
    for index, node in nodes_of(graph)[end + 1 :]:
        if onward := [sums[target] for target in node["targets"] if target in sums]:
            sums[index] = node["worth"] + max(onward)
    return sums


def _max_sum(rng: random.Random, complexity: Complexity) -> Graph:
    graph, targets = _valued(rng, *_SIZES[complexity.level])
    start, reach = _start_and_reach(rng, targets)
    fitting = [node for node in range(start) if (node in reach) != complexity.unsolvable]
    end = rng.choice(fitting or [0])
    answer = str(_best_sums(graph, end).get(start, NO_ANSWER)) if fitting else None
    graph.graph |= {"start": start, "end": end, "answer": answer}
    return graph


def _explain_sum(graph: Graph, name: Name) -> list[str]:
    start, end = graph.graph["start"], graph.graph["end"]
    if graph.graph["answer"] == NO_ANSWER:
        return _explain_reach(graph, name)
    on_the_way = networkx.descendants(graph, start) | {start}
    return [
        f"The best sum from {name(node)} to {name(end)} is {total}."
        for node, total in _best_sums(graph, end).items()
        if node in on_the_way
    ]


REACHABILITY = Task(
    "reachability",
    _reachability,
    _describe_links,
    lambda graph, name: f"Is there a path {_ends(graph, name)}? Answer True or False.",
    explain=_explain_reach,
    labels=("True", "False"),
    distractor=lambda rng: _graph(rng, 3, 2)[0],
)
MAX_SUM_PATH = Task(
    "max-sum-path",
    _max_sum,
    _describe_links,
    lambda graph, name: (
        f"What is the largest total worth of a path {_ends(graph, name)}, counting both ends? "
        "If there is no path, answer N/A."
    ),
    explain=_explain_sum,
    distractor=lambda rng: _valued(rng, 3, 2)[0],
    options=("unsolvable",),
)
