"""Keeping the keys and values of a system prompt and its tools on disk, for after a restart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, takewhile

import torch

from agentguard.errors import InputError
from agentguard.messages import text_of
from agentguard.models.chat_format import ChatFormat
from agentguard.models.local.disk_cache import DiskCache
from agentguard.models.local.kv_cache import BLOCK, KVBuffer, block_keys, shared_length
from agentguard.models.protocol import Request


class SavedPrompts:
    """The beginnings of prompts on disk, in the same blocks as a `PrefixStore` has in memory."""

    def __init__(self, disk: DiskCache, device: torch.device) -> None:
        self.disk, self._device = disk, device

    def save(self, tokens: Sequence[int], buffer: KVBuffer) -> None:
        """Save the whole blocks of `tokens`, which are at the front of the buffer."""
        # The first block is written last, so that a prompt's end is evicted before its start.
        for index, key in reversed(list(enumerate(block_keys(tokens)))):
            if self.disk.is_on and not self.disk.touch(key.hex()):
                block = buffer.copy(index * BLOCK, (index + 1) * BLOCK, None)
                self.disk.put(key.hex(), {"block": block.cpu()})

    def restore(self, tokens: Sequence[int], held: int, buffer: KVBuffer) -> int:
        """Copy a prompt's saved blocks into the buffer, as `PrefixStore.restore` does."""
        for index, key in islice(enumerate(block_keys(tokens)), held // BLOCK, None):
            if not (saved := self.disk.get(key.hex())):
                break
            held = buffer.write_block(index, saved["block"].to(self._device))
        return held


def storable_length(chat: ChatFormat, request: Request, ids: Sequence[int]) -> int:
    """Return how many of a prompt's first `ids` hold nothing but its system prompt and tools.

    These are the ids that stay the same when the whole conversation is replaced by another. If the
    system prompt holds something that the guard masks, such as a key, the answer is 0.
    """
    prompt, is_storable = request.prompt, request.is_storable
    system = list(takewhile(lambda m: m["role"] in ("system", "developer"), prompt.messages))
    if not (is_storable and all(is_storable(text_of(message)) for message in system)):
        return 0
    others = (replace(prompt, messages=[*system, {"role": "user", "content": c}]) for c in "a7")
    try:
        return min(shared_length(ids, chat.prompt_ids(other)[0]) for other in others)
    except InputError:
        return 0
