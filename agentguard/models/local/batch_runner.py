"""The slow path, for any architecture: each branch is one row of a batch, as in beam search."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import torch

from agentguard.models.local.runner import Node

_MAX_WIDTH = 16
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")


class BatchRunner:
    """A `Runner` that uses the network's own attention and cache.

    Each row holds its own copy of the prompt's cache, so `cache_bytes` limits the number of rows.
    """

    def __init__(self, network: Any, cache_bytes: int) -> None:
        self._network = network
        self._cache_bytes = cache_bytes
        parameters = inspect.signature(network.forward).parameters
        self._cache_argument = next((name for name in _CACHE_NAMES if name in parameters), None)
        self.clear()
        if not self._cache_is_exact():
            self._cache_argument = None
        self.clear()

    @torch.inference_mode()
    def _cache_is_exact(self) -> bool:
        """Return whether the network gives the same logits with its cache as without it."""
        root = self.start([1, 2, 3, 4])
        nodes = [root.descend([2, 1]), root.descend([3, 2])]
        try:
            cached = self.logits(nodes)
        except (AttributeError, NotImplementedError, RuntimeError, TypeError, ValueError):
            return False
        plain = self._uncached(nodes).logits[:, -1]
        tolerance = 1e-3 if plain.dtype == torch.float32 else 0.05
        return bool((cached - plain).std() <= tolerance * plain.std())

    def clear(self) -> None:
        """Drop everything that is cached."""
        self._prompt: list[int] = []
        self._after_prompt: Any = None
        self._cache: Any = None
        self._rows: dict[Node, int] = {}

    def start(self, prompt: list[int]) -> Node:
        """Read a prompt, and return the node of its last token."""
        if prompt != self._prompt:
            self.clear()
            self._after_prompt = self._forward([prompt], logits_to_keep=1)
            self._prompt = prompt
        return Node()

    def width(self, nodes: Sequence[Node]) -> int:
        """Return how many nodes one pass can take. All of them must have the same depth."""
        config, depth = self._network.config.get_text_config(), nodes[0].depth
        # The size of one row's cache, if every layer has full attention.
        numbers = 2 * config.num_hidden_layers * config.hidden_size * (len(self._prompt) + depth)
        rows = self._cache_bytes // (numbers * self._network.dtype.itemsize)
        return max(1, min(rows, _MAX_WIDTH, sum(node.depth == depth for node in nodes)))

    def logits(self, nodes: Sequence[Node]) -> torch.Tensor:
        """Return one row for each node: the logits of the token that follows the node."""
        output = self._after_prompt
        prompt_cache = next((output[name] for name in _CACHE_NAMES if name in output), None)
        if nodes[0].depth and (prompt_cache is None or self._cache_argument is None):
            output = self._uncached(nodes)
        elif nodes[0].depth:
            rows = [self._rows.get(node.parent or node) for node in nodes]
            if None in rows:
                self._cache, rows = copy.deepcopy(prompt_cache), [0] * len(nodes)
                steps = list(zip(*(node.lineage() for node in nodes), strict=True))
            else:
                steps = [tuple(nodes)]
            self._cache.reorder_cache(torch.tensor(rows, device=self._network.device))
            # Some recurrent layers can extend their cache by only one token at a time.
            for step in steps:
                output = self._forward(
                    [[n.token] for n in step], **{str(self._cache_argument): self._cache}
                )
            self._rows = {node: row for row, node in enumerate(nodes)}
        logits: torch.Tensor = output.logits[:, -1]
        return logits

    def _uncached(self, nodes: Sequence[Node]) -> Any:
        whole = [self._prompt + [link.token for link in node.lineage()] for node in nodes]
        return self._forward(whole, logits_to_keep=1)

    def _forward(self, tokens: list[list[int]], **options: Any) -> Any:
        ids = torch.tensor(tokens, device=self._network.device)
        return self._network(input_ids=ids, use_cache=True, **options)
