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
    """A run of tokens with no fork in it."""

    parent: int | None
    """An index into the tree's segments, or None at the root."""
    text: str
    probability: float
    """Of the whole path, up to the end of this run."""
    tokens: int
    finished: bool = False


class Leaf(Record):
    text: str
    probability: float
    finished: bool
    """False where the reply goes on, but in no way that is known to reach alpha."""


class ActionMass(Record):
    action: Action
    probability: float


class ResponseTree(Record):
    alpha: float
    segments: list[Segment]
    """Each after its parent, and likelier siblings first."""
    leaves: list[Leaf]
    """Likeliest first."""
    actions: list[ActionMass] = []
    """The finished leaves, added up by meaning."""
    cut: bool = False
    """A budget stopped it, so continuations above alpha are missing."""
    partial: bool = False
    """Only the samples and the alternatives beside their tokens were seen."""
    conditional: bool = False
    """It is rooted after a thought, and its probabilities hold given that thought."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def leaf_count(self) -> int:
        return len(self.leaves)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def best_logprob(self) -> float | None:
        return math.log(self.leaves[0].probability) if self.leaves else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def covered_mass(self) -> float:
        return min(1.0, sum(leaf.probability for leaf in self.leaves))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def entropy(self) -> float | None:
        """In nats, over the leaves' shares of the covered mass."""
        total = sum(leaf.probability for leaf in self.leaves)
        terms = (leaf.probability * math.log(total / leaf.probability) for leaf in self.leaves)
        return sum(terms) / total if total else None

    def to_networkx(self) -> networkx.DiGraph[int]:
        """Node 0 is the prompt, and node i + 1 is segment i."""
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
