"""A linear layer that multiplies 8-bit integers.

Weights and inputs are both rounded, and each row has its own scale. A few input channels of a
language model are far larger than the rest, and would use up the 8 bits. Two steps that leave the
product unchanged prevent that. Smoothing divides each input channel by a factor and multiplies its
weights by the same factor. A Hadamard rotation then mixes every 64 channels on both sides.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import torch
from torch import nn

from agentguard.models.local.int8_kernels import best_kernel

_ROTATED_CHANNELS = 64
_ROWS_AT_ONCE = 512
_TINY = 1e-20


def round_weights(weight: torch.Tensor, factors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a weight matrix as integers, and each row's scale. `factors` are for smoothing."""
    integers, scales = torch.empty(weight.shape, dtype=torch.int8), torch.empty(len(weight))
    for start in range(0, len(weight), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        integers[rows], scales[rows, None] = _round_rows(weight[rows].float() * factors, 127)
    return integers, scales


def smoothing_factors(inputs: torch.Tensor, weights: list[torch.Tensor]) -> torch.Tensor:
    """Return the factor for each channel that makes rounding least harmful on typical `inputs`."""
    # The first token is left out: models keep huge values there that no other token has.
    rows = inputs.flatten(0, -2)[1:]
    input_power = nn.functional.normalize(rows, dim=1).square().mean(0)
    chunks = (chunk for weight in weights for chunk in weight.split(_ROWS_AT_ONCE))
    weight_power = torch.stack([chunk.float().square().sum(0) for chunk in chunks]).sum(0)
    # A channel that was quiet on these inputs may not be on others, so each power has a floor.
    input_power += input_power.median() + _TINY
    weight_power += weight_power.mean() / 1000 + _TINY
    factors = input_power**0.25 / weight_power**0.25
    return factors / factors.median()


class InputRounder:
    """Rounds the input of one or more layers. Layers that read the same tensor share the work."""

    def __init__(self, factors: torch.Tensor, layers: int = 1) -> None:
        self.kernel, self.limit = best_kernel()
        self._inverse, self._layers = 1 / factors, layers
        self._inputs: torch.Tensor | None = None
        self._spare: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __call__(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the rounded inputs as the kernel reads them, and their scales."""
        if inputs is not self._inputs:
            integers, scales = _round_rows(inputs * self._inverse, self.limit)
            self._spare = [(self.kernel.encode(integers, self.limit + 1), scales)] * self._layers
        rounded = self._spare.pop()
        self._inputs = inputs if self._spare else None
        return rounded


class Int8Linear(nn.Module):
    """A linear layer with the weights from `round_weights`. It reads and returns float32."""

    def __init__(
        self,
        rounder: InputRounder,
        integers: torch.Tensor,
        scales: torch.Tensor,
        bias: torch.Tensor | None,
    ) -> None:
        super().__init__()
        self._rounder, self._kernel = rounder, rounder.kernel(integers, scales)
        self._bias = None if bias is None else bias.to(torch.float32, copy=True)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the layer's output for each row of `inputs`."""
        rounded, scales = self._rounder(inputs)
        outputs = self._kernel(rounded, self._rounder.limit + 1).mul_(scales)
        return outputs if self._bias is None else outputs.add_(self._bias)


def _round_rows(rows: torch.Tensor, limit: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Rotate each row, and return it as whole numbers from -limit to limit, with its scale."""
    size = math.gcd(rows.shape[-1], _ROTATED_CHANNELS)
    rotated = torch.ops.mkldnn._linear_pointwise.default(
        rows.reshape(-1, size), _hadamard(size), None, "none", [], ""
    ).view(rows.shape)
    largest = torch.maximum(rotated.amax(-1, keepdim=True), rotated.amin(-1, keepdim=True).neg_())
    scales = largest.clamp_min_(_TINY).div_(limit)
    return rotated.div_(scales).round_(), scales


@cache
def _hadamard(size: int) -> Any:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return torch.ops.mkldnn._reorder_linear_weight(matrix / size**0.5, None)
