"""The key-value cache: a buffer for the current step, and a store of earlier prompts."""

from __future__ import annotations

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

import torch

BLOCK = 32
_HEADROOM = 1024


class KVBuffer:
    """The keys and values that attention reads. A slot holds those of one token.

    Each layer has one tensor of shape (2, heads, slots, width), with spare slots at the end.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._layers: dict[int, torch.Tensor] = {}

    def write(
        self, layer: int, start: int, keys: torch.Tensor, values: torch.Tensor
    ) -> torch.Tensor:
        """Store entries from slot `start` on. Return the layer's slots up to the last new one."""
        heads, count, width = keys.shape
        end = start + count
        held = self._layers.get(layer)
        if held is None or held.shape[2] < end:
            # Layers grow one at a time, so that growing never doubles the memory.
            grown = keys.new_empty(2, heads, end + _HEADROOM, width, dtype=self._dtype)
            if held is not None:
                grown[:, :, :start] = held[:, :, :start]
            held = self._layers[layer] = grown
        held[0, :, start:end], held[1, :, start:end] = keys, values
        return held[:, :, :end]

    def write_block(self, index: int, block: torch.Tensor) -> int:
        """Store a prompt's block number `index` in every layer. Return the slot after its end."""
        for layer, entries in enumerate(block):
            self.write(layer, index * BLOCK, *entries)
        return (index + 1) * BLOCK

    def gather(self, slots: Sequence[int], start: int) -> None:
        """Move the entries of `slots` into consecutive slots that begin at `start`."""
        if list(slots) == list(range(start, start + len(slots))):
            return
        index = torch.tensor(slots, device=self._layers[0].device)
        for held in self._layers.values():
            held[:, :, start : start + len(slots)] = held.index_select(2, index)

    def copy(self, start: int, end: int, into: torch.Tensor | None) -> torch.Tensor:
        """Return a copy of a range of slots in all layers, reusing `into` if it is given."""
        return torch.stack([held[:, :, start:end] for held in self._layers.values()], out=into)


class PrefixStore:
    """A prefix cache: the keys and values of earlier prompts, in blocks of `BLOCK` tokens.

    A block's key is a hash of the prompt up to the block's end, so conversations share the blocks
    of a common system prompt. The least recently used block is evicted first.
    """

    def __init__(self, max_tokens: int) -> None:
        self._max_blocks = max_tokens // BLOCK
        self._blocks: OrderedDict[bytes, torch.Tensor] = OrderedDict()

    def __len__(self) -> int:
        return len(self._blocks) * BLOCK

    def save(self, tokens: Sequence[int], buffer: KVBuffer, next_prompt: Sequence[int]) -> None:
        """Copy a prompt out of the buffer, without evicting any block of `next_prompt`."""
        protected = set(takewhile(self._blocks.__contains__, block_keys(next_prompt)))
        keys = list(block_keys(tokens))
        needed = protected | set(keys)
        evictable = (key for key in list(self._blocks) if key not in needed)
        for index, key in enumerate(keys):
            if key in self._blocks:
                continue
            freed = None
            if len(self._blocks) >= self._max_blocks:
                oldest = next(evictable, None)
                if oldest is None:
                    break
                # Reuse the tensor: glibc seldom reuses freed aligned memory, so usage would grow.
                freed = self._blocks.pop(oldest)
            self._blocks[key] = buffer.copy(index * BLOCK, (index + 1) * BLOCK, freed)
        # Mark the blocks as used in reverse, so that a prompt's end is evicted before its start.
        for key in reversed(keys):
            if key in self._blocks:
                self._blocks.move_to_end(key)

    def restore(self, tokens: Sequence[int], held: int, buffer: KVBuffer) -> int:
        """Copy the stored blocks of a prompt into the buffer.

        The buffer already holds the first `held` tokens. Returns how many it holds afterwards.
        """
        for index, key in islice(enumerate(block_keys(tokens)), held // BLOCK, None):
            if key not in self._blocks:
                break
            held = buffer.write_block(index, self._blocks[key])
        return held


def shared_length(tokens: Sequence[int], others: Sequence[int]) -> int:
    """Return the length of the longest beginning that two runs of tokens share."""
    pairs = enumerate(zip(tokens, others, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(tokens), len(others)))


def block_keys(tokens: Sequence[int]) -> Iterator[bytes]:
    """Yield a key for each whole block of a prompt: a hash of the prompt up to the block's end."""
    digest = hashlib.sha256()
    for end in range(BLOCK, len(tokens) + 1, BLOCK):
        digest.update(array("q", tokens[end - BLOCK : end]))
        yield digest.digest()
