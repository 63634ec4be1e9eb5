"""An attention function for transformers that reads a `KVBuffer` under a tree-shaped mask."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from transformers import AttentionInterface

from agentguard.models.local.kv_cache import KVBuffer

NAME = "agentguard_tree"
_MANY_TOKENS = 96
_TOKENS_AT_ONCE = 320

TESTED_ARCHITECTURES = (
    "apertus",
    "cohere",
    "cohere2",
    "ernie4_5",
    "exaone4",
    "gemma",
    "gemma3_text",
    "glm4",
    "glm4_moe",
    "granite",
    "granitemoe",
    "llama",
    "ministral",
    "mistral",
    "mixtral",
    "olmo2",
    "olmo3",
    "olmoe",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "seed_oss",
    "smollm3",
)
"""The model types on the fast path. The tests compare each one with plain forward passes.

A tree mask gives wrong logits, with no error, if a network mixes tokens outside attention (as a
convolution does) or encodes position as a bias (as ALiBi does). So only tested types are listed.
"""


def supports(config: Any) -> bool:
    """Return whether a network with this transformers config can take the fast path."""
    rope = str(getattr(config, "rope_parameters", ""))
    return (
        config.model_type in TESTED_ARCHITECTURES
        # These rotary embeddings depend on the input's length, so cached keys would go stale.
        and not any(kind in rope for kind in ("dynamic", "longrope"))
        and not getattr(config, "use_bidirectional_attention", False)
        and not getattr(config, "attn_logit_softcapping", None)
    )


class CacheFilled(Exception):
    """Raised to end a pass that needs no logits, once the last layer's keys are cached."""


@dataclass
class Pass:
    """The inputs of one forward pass. Its tokens take the buffer's slots from `start` on."""

    buffer: KVBuffer
    start: int
    visible: torch.Tensor
    """For each new token, the slots that the token may attend to."""
    positions: torch.Tensor
    """The position in the text of every slot's token, the new tokens included."""
    stop_at_layer: int | None = None
    _masks: dict[object, torch.Tensor] = field(default_factory=dict)

    def mask(self, window: int | None, groups: int, dtype: torch.dtype) -> torch.Tensor:
        """Return the additive mask for a layer with this sliding window, `groups` times over."""
        key = window, groups, dtype
        if key not in self._masks:
            visible = self.visible
            if window:
                visible = visible & (self.positions > self.positions[self.start :, None] - window)
            self._masks[key] = torch.where(visible, 0.0, -torch.inf).to(dtype).repeat(groups, 1)
        return self._masks[key]


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    tree_pass: Pass,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    held = tree_pass.buffer.write(module.layer_idx, tree_pass.start, key[0], value[0])
    if module.layer_idx == tree_pass.stop_at_layer:
        raise CacheFilled
    heads, count, width = query.shape[1:]
    if count >= _MANY_TOKENS and query.is_cpu and _flash_is_slow():
        mask = tree_pass.mask(sliding_window, 1, torch.float32)
        return _attend_by_head(query[0].float() * scaling, held, mask)[None].to(query.dtype), None
    # Query heads that share a key head become extra rows, so the keys need not be copied.
    groups = heads // key.shape[1]
    rows = query.to(held.dtype).reshape(1, -1, groups * count, width)
    mask = tree_pass.mask(sliding_window, groups, held.dtype)
    if groups * count == 1 and query.is_cpu and held.dtype == torch.bfloat16:
        rows = rows.repeat(1, 1, 2, 1)  # The kernel takes twice as long over one row as over two.
    output = torch.nn.functional.scaled_dot_product_attention(
        rows, held[:1], held[1:], mask, scale=scaling
    )[:, :, : groups * count]
    return output.reshape(1, heads, count, width).transpose(1, 2).to(query.dtype), None


@cache
def _flash_is_slow() -> bool:
    """Return whether this is an AMD processor, on which torch's attention does not use AVX-512."""
    features = torch.cpu.get_capabilities()
    is_amd = "AMD" in features.get("cpu_name", "")
    return bool(is_amd and features.get("avx512_f") and torch.backends.mkldnn.is_available())


def _attend_by_head(query: torch.Tensor, held: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Compute attention with oneDNN's matrix products, for one head and a few tokens at a time."""

    def product(rows: torch.Tensor, matrix: torch.Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise.default(rows, matrix, None, "none", [], "")

    (heads, count, width), earlier = query.shape, held.shape[2] - query.shape[1]
    groups, output = heads // held.shape[1], query.new_empty(count, heads, width)
    tile = math.ceil(count / math.ceil(count / _TOKENS_AT_ONCE))
    for head in range(heads):
        if head % groups == 0:
            keys, values = held[:, head // groups].float()
        for start in range(0, count, tile):
            # No token attends to a later slot than its own.
            rows, end = slice(start, start + tile), earlier + start + tile
            scores = product(query[head, rows], keys[:end]).add_(mask[rows, :end])
            output[rows, head] = product(scores.softmax(-1), values[:end].T)
    return output


AttentionInterface.register(NAME, _attend)
