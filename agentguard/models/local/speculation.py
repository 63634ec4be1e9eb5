"""Guessing the next tokens, so that one pass can confirm several.

A guess only decides which nodes are computed early. Tokens are still drawn from the model's
distribution at each node, so a wrong guess costs time and changes nothing.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from agentguard.models.local.runner import Node

Context = tuple[int, ...]

CONTEXT = 4
_MAX_AHEAD = 16

PROMPT, SKETCH, REPLY = range(3)
_HIT_RATES = {
    PROMPT: (0.2, 0.4, 0.55, 0.75),
    SKETCH: (0.35, 0.7, 0.85, 0.93),
    REPLY: (0.3, 0.55, 0.7, 0.85),
}
"""How often a guess from each source is right, by how many tokens before it matched."""


@dataclass(frozen=True)
class SpeculationConfig:
    """How much guessing pays on some hardware."""

    free_width: int
    """A pass this wide costs about what a pass of one token does."""
    free_chance: float
    """The least chance worth a place within that width."""
    paid_chance: float
    """The least chance worth a place beyond it."""


CPU = SpeculationConfig(free_width=6, free_chance=0.1, paid_chance=0.7)
MATRIX_CPU = SpeculationConfig(free_width=16, free_chance=0.2, paid_chance=0.5)
ACCELERATOR = SpeculationConfig(free_width=96, free_chance=0.03, paid_chance=0.5)


class Guesser:
    """Looks up what followed the same few tokens in the prompt, the tools or another branch."""

    def __init__(
        self, appetite: SpeculationConfig, prompt: Sequence[int], sketches: Iterable[Sequence[int]]
    ) -> None:
        self._appetite = appetite
        self._next: dict[Context, tuple[int, float]] = {}
        self._index(prompt, PROMPT)
        for sketch in sketches:
            self._index([*prompt[-CONTEXT:], *sketch], SKETCH)

    def _index(self, tokens: Sequence[int], source: int) -> None:
        for length, rate in enumerate(_HIT_RATES[source], 1):
            contexts = zip(*(tokens[i:] for i in range(length)), strict=False)
            self._next.update(zip(contexts, ((t, rate) for t in tokens[length:]), strict=False))

    def learn(self, context: Context, token: int, probability: float) -> None:
        for length, rate in enumerate(_HIT_RATES[REPLY][: len(context)], 1):
            self._next[context[-length:]] = token, rate * probability

    def ahead(self, tips: Sequence[tuple[Node, Context]], max_depth: int) -> list[Node]:
        """The nodes beyond these tips that are worth computing in the same pass."""
        appetite = self._appetite
        chains = (self._chain(node, context, max_depth) for node, context in tips)
        guesses: list[Node] = []
        for chance, node in heapq.merge(*chains, key=lambda guess: -guess[0]):
            is_free = len(tips) + len(guesses) < appetite.free_width
            if chance < (appetite.free_chance if is_free else appetite.paid_chance):
                break
            guesses.append(node)
        return guesses

    def _chain(self, node: Node, context: Context, max_depth: int) -> Iterator[tuple[float, Node]]:
        chance = 1.0
        for _ in range(min(_MAX_AHEAD, max_depth - node.depth)):
            matches = (self._next.get(context[start:]) for start in range(len(context)))
            guess = next(filter(None, matches), None)
            if guess is None:
                return
            token, rate = guess
            chance *= rate
            node, context = node.child(token), (*context, token)[-CONTEXT:]
            yield chance, node
