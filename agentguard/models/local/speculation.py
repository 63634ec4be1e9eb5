"""Speculative decoding by n-gram lookup: draft the next tokens, so one pass can confirm several.

A draft only decides which nodes of the trie are computed early. Every token is still drawn from the
model's own distribution, so a wrong draft costs time but never changes a sample.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

from agentguard.models.local.int8_kernels import has_vnni
from agentguard.models.local.runner import Node

NGram = tuple[int, ...]

NGRAM_LENGTH = 4
_MAX_DRAFT_LENGTH = 16

# How often a draft from each source is accepted, when the last 1, 2, 3 or 4 tokens matched.
_PROMPT_RATES = (0.2, 0.4, 0.55, 0.75)
_EXAMPLE_CALL_RATES = (0.35, 0.7, 0.85, 0.93)
_REPLY_RATES = (0.3, 0.55, 0.7, 0.85)


@dataclass(frozen=True)
class SpeculationConfig:
    """How many draft tokens are worth computing on one kind of hardware."""

    free_width: int
    """A pass over this many tokens takes about as long as a pass over one."""
    min_chance_free: float
    """The chance of acceptance that a draft token needs while the pass is within `free_width`."""
    min_chance_paid: float
    """The chance of acceptance that a draft token needs once it makes the pass slower."""

    @classmethod
    def of(cls, device: torch.device, dtype: torch.dtype) -> SpeculationConfig:
        """Return the settings for a model on this device, at this precision."""
        if device.type != "cpu":
            return cls(free_width=96, min_chance_free=0.03, min_chance_paid=0.5)
        if dtype == torch.int8 and not has_vnni():
            return cls(free_width=8, min_chance_free=0.25, min_chance_paid=0.8)
        if dtype in (torch.bfloat16, torch.int8):
            return cls(free_width=16, min_chance_free=0.2, min_chance_paid=0.5)
        return cls(free_width=6, min_chance_free=0.1, min_chance_paid=0.7)


class Drafter:
    """Drafts tokens by looking up what followed the same few tokens elsewhere.

    It looks in the prompt, in an example call to each tool, and in the step's other samples.
    """

    def __init__(
        self,
        config: SpeculationConfig,
        prompt: Sequence[int],
        example_calls: Iterable[Sequence[int]],
    ) -> None:
        self._config = config
        self._next: dict[NGram, tuple[int, float]] = {}
        self._index(prompt, _PROMPT_RATES)
        for call in example_calls:
            self._index([*prompt[-NGRAM_LENGTH:], *call], _EXAMPLE_CALL_RATES)

    def _index(self, tokens: Sequence[int], rates: Sequence[float]) -> None:
        for length, rate in enumerate(rates, 1):
            ngrams = zip(*(tokens[i:] for i in range(length)), strict=False)
            self._next.update(zip(ngrams, ((t, rate) for t in tokens[length:]), strict=False))

    def record(self, ngram: NGram, token: int, probability: float) -> None:
        """Remember the model's likeliest token after `ngram`, for drafts on other branches."""
        for length, rate in enumerate(_REPLY_RATES[: len(ngram)], 1):
            self._next[ngram[-length:]] = token, rate * probability

    def draft(self, tips: Sequence[tuple[Node, NGram]], max_depth: int) -> list[Node]:
        """Return the nodes that are worth computing in the same pass as the branches' last nodes.

        Each tip is a branch's last node with the branch's last few tokens.
        """
        config = self._config
        chains = (self._chain(node, ngram, max_depth) for node, ngram in tips)
        drafts: list[Node] = []
        for chance, node in heapq.merge(*chains, key=lambda draft: -draft[0]):
            is_free = len(tips) + len(drafts) < config.free_width
            if chance < (config.min_chance_free if is_free else config.min_chance_paid):
                break
            drafts.append(node)
        return drafts

    def _chain(self, node: Node, ngram: NGram, max_depth: int) -> Iterator[tuple[float, Node]]:
        """Yield one branch's draft nodes, each with the chance that the branch reaches it."""
        chance = 1.0
        for _ in range(min(_MAX_DRAFT_LENGTH, max_depth - node.depth)):
            matches = (self._next.get(ngram[start:]) for start in range(len(ngram)))
            longest_match = next(filter(None, matches), None)
            if longest_match is None:
                return
            token, rate = longest_match
            chance *= rate
            node, ngram = node.child(token), (*ngram, token)[-NGRAM_LENGTH:]
            yield chance, node
