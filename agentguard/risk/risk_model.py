"""A fitted risk model. It is plain data, so a guard can use it without numpy or scikit-learn."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated

from pydantic import AfterValidator, Field, FiniteFloat

from agentguard.messages import Record
from agentguard.risk.evidence import EVIDENCE_VERSION, Evidence, fact_id
from agentguard.risk.lookups import MISSING_LOOKUP, UsualLookups

RISK_MODEL = "risk_model"
"""The name of the signal that holds the model's score."""

_PROBABILITIES = ("examples", "patterns", "confidence", "argument_confidence", "judge")
_LEVELS = (0.25, 0.5, 0.75, 0.9)

Node = tuple[int, int, int] | Annotated[float, Field(ge=0, le=1)]
"""A fact, with the next node if it is false and if it is true; or a leaf's share of right calls."""


def _leads_to_leaves(nodes: list[Node]) -> list[Node]:
    for at, node in enumerate(nodes):
        if isinstance(node, tuple) and not all(at < child < len(nodes) for child in node[1:]):
            raise ValueError("a node of a tree must lead to later nodes of that tree")
    return nodes


Tree = Annotated[list[Node], Field(min_length=1), AfterValidator(_leads_to_leaves)]


class RiskModel(Record):
    """Estimates the chance that a write is right, from the evidence about it.

    Two forests of decision trees vote on the facts. The deep trees of "examples" recall how similar
    calls were labelled, and the shallow trees of "patterns" find the few facts that matter
    throughout. A logistic regression weighs the votes against the confidence and the other signals.

    Attributes:
        evidence_version: The version of the evidence that it was fitted on. No other is loaded.
        forests: Each forest's trees. A tree is a list of nodes, with its root first.
        weights: The regression's weight for each forest and each signal, by name.
        intercept: The regression's constant.
        usual_lookups: The look-ups whose absence is an input.
        known_facts: Every fact that the model has seen, up to a limit.
        max_novelty: The largest share of unknown facts with which a write counts as familiar.
        max_writes: How many writes of one conversation may run unasked. None is no limit.
    """

    evidence_version: Annotated[int, Field(ge=EVIDENCE_VERSION, le=EVIDENCE_VERSION)] = (
        EVIDENCE_VERSION
    )
    forests: dict[str, Annotated[list[Tree], Field(min_length=1)]]
    weights: dict[str, FiniteFloat] = {}
    intercept: FiniteFloat = 0.0
    usual_lookups: UsualLookups = Field(default_factory=UsualLookups)
    known_facts: list[int] = []
    max_novelty: float = 1.0
    max_writes: int | None = None

    def score(self, writes: Sequence[Evidence]) -> float:
        """Return the chance that an action is right, which is that of its most doubtful write."""
        return min(self.weigh(self.inputs(write, self.votes(write))) for write in writes)

    def not_covered(self, writes: Sequence[Evidence]) -> str | None:
        """Return why an action must wait for a person whatever its score is, or None."""
        for write in writes:
            if self.novelty(write) > self.max_novelty:
                return (
                    f"This call to {write.tool} is unlike the labelled ones, so the risk model "
                    "cannot vouch for it."
                )
            if self.max_writes is not None and write.earlier_writes >= self.max_writes:
                return (
                    f"This is write number {write.earlier_writes + 1} of the conversation, and "
                    f"the calibration had enough labels only to cover {self.max_writes}."
                )
        return None

    def votes(self, write: Evidence) -> dict[str, float]:
        """Return the share of right calls among those like this one, as each forest sees it."""
        facts = tree_inputs(write)
        return {
            name: sum(_leaf(tree, facts) for tree in trees) / len(trees)
            for name, trees in self.forests.items()
        }

    def inputs(self, write: Evidence, votes: Mapping[str, float]) -> dict[str, float]:
        """Return the regression's inputs by name. A probability is given as its log-odds."""
        numbers = {**write.numbers, **votes}
        if self.usual_lookups.signal(write.tool, write.lookups):
            numbers[MISSING_LOOKUP] = 1.0
        return {name: _log_odds(n) if name in _PROBABILITIES else n for name, n in numbers.items()}

    def weigh(self, inputs: Mapping[str, float]) -> float:
        """Return the regression's probability for these inputs."""
        total = self.intercept + sum(self.weights.get(name, 0) * n for name, n in inputs.items())
        return round((1 + math.tanh(total / 2)) / 2, 6)

    def novelty(self, write: Evidence) -> float:
        """Return the share of the write's facts that were true of no call in the fitting."""
        return len(set(write.facts) - self._known) / max(len(write.facts), 1)

    @cached_property
    def _known(self) -> frozenset[int]:
        return frozenset(self.known_facts)


def tree_inputs(write: Evidence) -> set[int]:
    """Return the write's facts, with further facts that place each signal on a coarse scale."""
    levels = ((name, n) for name, value in write.numbers.items() for n in _LEVELS if value >= n)
    return {*write.facts, *(fact_id(f"signal {name} at least {n}") for name, n in levels)}


def _leaf(tree: Sequence[Node], facts: set[int]) -> float:
    node = tree[0]
    while isinstance(node, tuple):
        node = tree[node[2] if node[0] in facts else node[1]]
    return node


def _log_odds(probability: float) -> float:
    # Squeeze into [0.01, 0.99], so that a probability of 0 or 1 has finite log-odds.
    margin = min(max(probability, 0), 1) * 0.98 + 0.01
    return math.log(margin / (1 - margin))
