"""An attention function for transformers that reads our cache under a tree-shaped mask."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import AttentionInterface

from agentguard.models.local.kv_cache import KVBuffer

NAME = "agentguard_tree"

TESTED_ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "gemma3_text", "smollm3")
"""A tree mask is silently wrong wherever tokens mix outside attention, or position is a bias."""


def fits(config: Any) -> bool:
    rope = str(getattr(config, "rope_parameters", ""))
    return (
        config.model_type in TESTED_ARCHITECTURES
        # These rotate by the length of the whole input, so a cached key goes stale.
        and not any(kind in rope for kind in ("dynamic", "longrope"))
        and not getattr(config, "use_bidirectional_attention", False)
        and not getattr(config, "attn_logit_softcapping", None)
    )


class CacheFilled(Exception):
    """Ends a pass that needs no logits, before the last layer's useless work."""


@dataclass
class Pass:
    """One forward pass over new tokens, which take the buffer's slots from `start`."""

    buffer: KVBuffer
    start: int
    visible: torch.Tensor
    """For each new token, which slots it may see."""
    positions: torch.Tensor
    """The position of every slot, the new ones included."""
    stop_at_layer: int | None = None
    _masks: dict[int | None, torch.Tensor] = field(default_factory=dict)

    def mask(self, window: int | None, groups: int, dtype: torch.dtype) -> torch.Tensor:
        if window not in self._masks:
            visible = self.visible
            if window:
                visible = visible & (self.positions > self.positions[self.start :, None] - window)
            self._masks[window] = torch.where(visible, 0.0, -torch.inf).to(dtype).repeat(groups, 1)
        return self._masks[window]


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
    held = tree_pass.buffer.write(module.layer_idx, tree_pass.start, torch.cat([key, value]))
    if module.layer_idx == tree_pass.stop_at_layer:
        raise CacheFilled
    heads, count, width = query.shape[1:]
    groups = heads // key.shape[1]
    # Heads that share keys become extra rows, so the cache is never repeated.
    output = torch.nn.functional.scaled_dot_product_attention(
        query.reshape(1, -1, groups * count, width),
        held[:1],
        held[1:],
        tree_pass.mask(sliding_window, groups, query.dtype),
        scale=scaling,
    )
    return output.reshape(1, heads, count, width).transpose(1, 2), None


AttentionInterface.register(NAME, _attend)
