"""The fast path: one forward pass extends every open branch, and all branches share one cache.

The buffer holds the prompt, followed by the trie's nodes in the order in which they were computed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from agentguard.models.local import tree_attention
from agentguard.models.local.kv_cache import BLOCK, KVBuffer, PrefixStore, shared_length
from agentguard.models.local.runner import Node
from agentguard.models.local.saved_prompts import SavedPrompts

# cuDNN's kernel is left out: it plans again for each new shape, and every pass has a new shape.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_MAX_WIDTH = 128
_NODE_LIMITS = (64, 8192)
_SHORT_TAIL = 32
"""If at most this many tokens of a prompt are not cached, they join the reply's first pass."""


class TreeRunner:
    """A `Runner` that masks attention, so that each token sees only the prompt and its ancestors.

    Half of `cache_bytes` is for the branches, and half for the prompts of other conversations.
    The cache holds its numbers as `dtype`. `saved` keeps the beginnings of prompts on disk.
    """

    def __init__(
        self, network: Any, cache_bytes: int, dtype: torch.dtype, saved: SavedPrompts | None = None
    ) -> None:
        self._dtype, self._saved = dtype, saved
        config = network.config
        network.set_attn_implementation(tree_attention.NAME)
        self._network = network
        self._device = network.device
        self._last_layer = config.num_hidden_layers - 1
        self._chunk = 512 if self._device.type == "cpu" else 2048
        width = getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads
        numbers = 2 * config.num_hidden_layers * config.num_key_value_heads * width
        self._tokens_per_half = cache_bytes // 2 // (numbers * dtype.itemsize)
        self._capacity = min(max(self._tokens_per_half, _NODE_LIMITS[0]), _NODE_LIMITS[1])
        self.tokens_computed = 0
        self.clear()

    def clear(self) -> None:
        """Drop everything that is cached."""
        self._buffer = KVBuffer(self._dtype)
        self._prefixes = PrefixStore(self._tokens_per_half)
        self._prompt: list[int] = []
        self._root = Node()
        self._cached: list[Node] = []

    def start(self, prompt: list[int]) -> Node:
        """Read the part of a prompt that is not cached, and return its last token's node."""
        held = self._reuse(prompt[:-1])
        self._prompt, self._root, self._cached = prompt[:held], Node(), []
        if len(prompt) - held > _SHORT_TAIL:
            # Chunks of equal size, because a short last chunk would still read all the weights.
            unread = len(prompt) - 1 - held
            chunk = math.ceil(unread / math.ceil(unread / self._chunk))
            for start in range(held, len(prompt) - 1, chunk):
                self._extend_prompt(prompt[start : min(start + chunk, len(prompt) - 1)])
        return self._root.descend(prompt[len(self._prompt) :])

    def save_beginning(self, length: int) -> None:
        """Keep the first `length` tokens of the current prompt on disk."""
        if self._saved:
            self._saved.save(self._prompt[:length], self._buffer)

    def width(self, nodes: Sequence[Node]) -> int:
        """Return how many of the nodes fit in the cache together with their ancestors."""
        depths = accumulate(node.depth for node in nodes[:_MAX_WIDTH])
        return max(1, sum(total <= self._capacity // 2 for total in depths))

    def logits(self, nodes: Sequence[Node]) -> torch.Tensor:
        """Return one row for each node: the logits of the token that follows the node."""
        if len(self._cached) + len(nodes) > self._capacity:
            self._drop_all_but_ancestors_of(nodes)
        prompt_length, first = len(self._prompt), len(self._cached)
        for node in nodes:
            self._assign_slots(node)
        new = self._cached[first:]
        size = (len(self._cached) + 7) // 8
        packed = np.frombuffer(b"".join(n.ancestry.to_bytes(size, "little") for n in new), "u1")
        visible = np.ones((len(new), prompt_length + len(self._cached)), dtype=bool)
        visible[:, prompt_length:] = np.unpackbits(
            packed.reshape(-1, size), axis=1, count=len(self._cached), bitorder="little"
        )
        depths = np.array([node.depth for node in self._cached])
        positions = np.concatenate([np.arange(prompt_length), prompt_length - 1 + depths])
        rows = {node: row for row, node in enumerate(new)}
        output = self._forward(
            [node.token for node in new],
            tree_attention.Pass(
                self._buffer, prompt_length + first, self._tensor(visible), self._tensor(positions)
            ),
            logits_to_keep=self._tensor([rows[node] for node in nodes]),
        )
        logits: torch.Tensor = output.logits[0]
        return logits

    def _reuse(self, tokens: list[int]) -> int:
        """Move the longest cached prefix of the tokens to the buffer's front. Return its length."""
        previous = self._prompt
        held = shared_length(previous, tokens)
        if held == len(previous):
            # The branch that the agent took is usually still in the cache.
            node, slots = self._root, []
            for token in tokens[held:]:
                node = node.child(token)
                if node.slot is None:
                    break
                slots.append(held + node.slot)
            self._buffer.gather(slots, held)
            held += len(slots)
        elif len(previous) - held >= BLOCK:
            self._prefixes.save(previous, self._buffer, next_prompt=tokens)
        held = self._prefixes.restore(tokens, held, self._buffer)
        return self._saved.restore(tokens, held, self._buffer) if self._saved else held

    def _extend_prompt(self, tokens: list[int]) -> None:
        start = len(self._prompt)
        positions = torch.arange(start + len(tokens), device=self._device)
        visible = positions <= positions[start:, None]
        with suppress(tree_attention.CacheFilled):
            self._forward(
                tokens,
                tree_attention.Pass(self._buffer, start, visible, positions, self._last_layer),
            )
        self._prompt += tokens

    def _assign_slots(self, node: Node) -> None:
        """Give the node a new slot. Ancestors that are not cached get their slots first."""
        chain = [node]
        while (parent := chain[-1].parent) and parent.parent and parent.slot is None:
            chain.append(parent)
        for link in reversed(chain):
            self._append(link)

    def _append(self, node: Node) -> None:
        assert node.parent
        node.slot = len(self._cached)
        node.ancestry = node.parent.ancestry | 1 << node.slot
        self._cached.append(node)

    def _drop_all_but_ancestors_of(self, nodes: Sequence[Node]) -> None:
        alive = {ancestor for node in nodes for ancestor in node.lineage()}
        before, self._cached = self._cached, []
        kept = [(slot, n) for slot, n in enumerate(before) if n in alive and n.slot == slot]
        prompt_length = len(self._prompt)
        self._buffer.gather([prompt_length + slot for slot, _ in kept], prompt_length)
        for node in before:
            node.slot, node.ancestry = None, 0
        for _, node in kept:
            self._append(node)

    def _forward(self, tokens: list[int], tree_pass: tree_attention.Pass, **options: Any) -> Any:
        self.tokens_computed += len(tokens)
        with sdpa_kernel(_KERNELS):
            return self._network(
                input_ids=self._tensor([tokens]),
                position_ids=tree_pass.positions[None, tree_pass.start :],
                use_cache=False,
                tree_pass=tree_pass,
                **options,
            )

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, device=self._device)
