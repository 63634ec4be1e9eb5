"""The response tree: every continuation with a probability of at least alpha."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pydantic import computed_field

from agentguard._internal.terminal import printable
from agentguard.messages import Action, Record

if TYPE_CHECKING:
    import networkx


class Segment(Record):
    """A run of tokens in a response tree, from one fork to the next fork or to a leaf."""

    parent: int | None
    """The index of the preceding segment in `ResponseTree.segments`, or None at the root."""
    text: str
    probability: float
    """The probability of the whole path from the root to the end of this segment."""
    tokens: int
    """How many tokens the segment has."""
    finished: bool = False
    """Whether the reply ends with this segment."""


class Leaf(Record):
    """The end of one path through a response tree, with the path's text and probability."""

    text: str
    probability: float
    finished: bool
    """False if the reply would go on, but no known continuation has a probability of alpha."""


class ActionMass(Record):
    """An action, with the total probability of all the finished leaves that express it."""

    action: Action
    probability: float


class ResponseTree(Record):
    """The replies that the model could have given, each with a probability of at least `alpha`.

    One likely leaf means that the model was sure, and many leaves mean that it was not. Print the
    tree to see where the replies part.
    """

    alpha: float
    segments: list[Segment]
    """The segments in depth-first order, with likelier siblings first."""
    leaves: list[Leaf]
    """The leaves, likeliest first."""
    actions: list[ActionMass] = []
    """The distinct actions among the finished leaves, likeliest first."""
    cut: bool = False
    """Whether a budget stopped the search, so that some replies above alpha are missing."""
    partial: bool = False
    """Whether the tree holds only the samples and the alternatives listed for their tokens."""
    conditional: bool = False
    """Whether the tree starts after a thought. Its probabilities then assume that thought."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def leaf_count(self) -> int:
        """The number of leaves."""
        return len(self.leaves)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def best_logprob(self) -> float | None:
        """The log-probability of the likeliest leaf, or None if the tree is empty."""
        return math.log(self.leaves[0].probability) if self.leaves else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def covered_mass(self) -> float:
        """The total probability of the leaves. The rest belongs to replies below alpha."""
        return min(1.0, sum(leaf.probability for leaf in self.leaves))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def entropy(self) -> float | None:
        """The entropy of the leaves in nats, with their probabilities scaled to sum to 1."""
        total = sum(leaf.probability for leaf in self.leaves)
        terms = (leaf.probability * math.log(total / leaf.probability) for leaf in self.leaves)
        return sum(terms) / total if total else None

    def to_networkx(self) -> networkx.DiGraph[int]:
        """Return the tree as a directed graph. Node 0 is the prompt; node i + 1 is segment i."""
        import networkx

        graph: networkx.DiGraph[int] = networkx.DiGraph(
            **self.model_dump(include={"alpha", "cut", "partial", "conditional"})
        )
        graph.add_node(0, text="", probability=1.0, tokens=0, finished=False)
        for node, segment in enumerate(self.segments, 1):
            graph.add_node(node, **segment.model_dump(exclude={"parent"}))
            graph.add_edge(0 if segment.parent is None else segment.parent + 1, node)
        return graph

    def __str__(self) -> str:
        marks = [mark for mark in ("conditional", "partial", "cut") if getattr(self, mark)]
        noun = "leaf" if self.leaf_count == 1 else "leaves"
        facts = [f"{self.leaf_count} {noun}", f"{self.covered_mass:.0%} of the mass", *marks]
        lines = [f"response tree at alpha {self.alpha:g}: {', '.join(facts)}"]
        last_child = {segment.parent: index for index, segment in enumerate(self.segments)}
        indents: dict[int | None, str] = {None: ""}
        for index, segment in enumerate(self.segments):
            indent, is_last = indents[segment.parent], last_child[segment.parent] == index
            indents[index] = indent + ("   " if is_last else "│  ")
            ending = " ∎" if segment.finished else "" if index in last_child else " …"
            branch = "└─" if is_last else "├─"
            lines.append(
                f"{indent}{branch} {segment.probability:.2f} {printable(segment.text)}{ending}"
            )
        return "\n".join(lines)
