"""Keys and values: one working buffer, and the prompts of other conversations beside it."""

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
    """For each layer, one tensor of shape (2, heads, slots, width), allocated ahead of need."""

    def __init__(self) -> None:
        self._layers: dict[int, torch.Tensor] = {}

    def write(self, layer: int, start: int, keys_values: torch.Tensor) -> torch.Tensor:
        """Store entries from slot `start`, and return the layer's entries up to their end."""
        _, heads, count, width = keys_values.shape
        end = start + count
        held = self._layers.get(layer)
        if held is None or held.shape[2] < end:
            # Layers grow one at a time, so that growing never doubles the memory.
            grown = keys_values.new_empty(2, heads, end + _HEADROOM, width)
            if held is not None:
                grown[:, :, :start] = held[:, :, :start]
            held = self._layers[layer] = grown
        held[:, :, start:end] = keys_values
        return held[:, :, :end]

    def gather(self, slots: Sequence[int], start: int) -> None:
        """Move these slots' entries together, to `start` and onwards."""
        if list(slots) == list(range(start, start + len(slots))):
            return
        index = torch.tensor(slots, device=self._layers[0].device)
        for held in self._layers.values():
            held[:, :, start : start + len(slots)] = held.index_select(2, index)

    def copy(self, start: int, end: int, into: torch.Tensor | None) -> torch.Tensor:
        return torch.stack([held[:, :, start:end] for held in self._layers.values()], out=into)


class PrefixStore:
    """Blocks of earlier prompts, least recently used out first.

    A block's key covers everything before it, so a shared system prompt is held once.
    """

    def __init__(self, max_tokens: int) -> None:
        self._max_blocks = max_tokens // BLOCK
        self._blocks: OrderedDict[bytes, torch.Tensor] = OrderedDict()

    def __len__(self) -> int:
        return len(self._blocks) * BLOCK

    def keep(self, tokens: Sequence[int], buffer: KVBuffer, sparing: Sequence[int]) -> None:
        """Copy a prompt out of the buffer, but not at the cost of the prompt that comes next."""
        spared = set(takewhile(self._blocks.__contains__, _keys(sparing)))
        keys = list(_keys(tokens))
        needed = spared | set(keys)
        spare = (key for key in list(self._blocks) if key not in needed)
        for index, key in enumerate(keys):
            if key in self._blocks:
                continue
            freed = None
            if len(self._blocks) >= self._max_blocks:
                oldest = next(spare, None)
                if oldest is None:
                    break
                # Written over: glibc seldom reuses a freed aligned block, and memory would grow.
                freed = self._blocks.pop(oldest)
            self._blocks[key] = buffer.copy(index * BLOCK, (index + 1) * BLOCK, freed)
        # Backwards, so that a prompt loses its end before its beginning.
        for key in reversed(keys):
            if key in self._blocks:
                self._blocks.move_to_end(key)

    def restore(self, tokens: Sequence[int], held: int, buffer: KVBuffer) -> int:
        """Extend the buffer's first `held` tokens of this prompt. Returns how many it then has."""
        for index, key in islice(enumerate(_keys(tokens)), held // BLOCK, None):
            if key not in self._blocks:
                break
            for layer, entries in enumerate(self._blocks[key]):
                buffer.write(layer, index * BLOCK, entries)
            held = (index + 1) * BLOCK
        return held


def _keys(tokens: Sequence[int]) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for end in range(BLOCK, len(tokens) + 1, BLOCK):
        digest.update(array("q", tokens[end - BLOCK : end]))
        yield digest.digest()
