"""An attention function for transformers that reads a `KVBuffer` under a tree-shaped mask."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import AttentionInterface

from agentguard.models.local.kv_cache import KVBuffer

NAME = "agentguard_tree"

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
    _masks: dict[int | None, torch.Tensor] = field(default_factory=dict)

    def mask(self, window: int | None, groups: int, dtype: torch.dtype) -> torch.Tensor:
        """Return the additive mask for a layer with this sliding window, `groups` times over."""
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
    # Query heads that share a key head become extra rows, so the keys need not be copied.
    output = torch.nn.functional.scaled_dot_product_attention(
        query.reshape(1, -1, groups * count, width),
        held[:1],
        held[1:],
        tree_pass.mask(sliding_window, groups, query.dtype),
        scale=scaling,
    )
    return output.reshape(1, heads, count, width).transpose(1, 2), None


AttentionInterface.register(NAME, _attend)
