"""Prepacking the weights of linear layers into the layouts that the CPU's kernels read fastest.

Both layouts rely on torch internals, so each is tested on a small matrix before it is used.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
from torch import nn


class _HalfStored(nn.Module):
    """A linear layer that stores 16-bit weights and computes in float32, to halve memory reads."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        # A power of two moves bfloat16's values into float16's range without rounding them.
        shift = 15 - math.frexp(weight.abs().max().item())[1] if weight.dtype != torch.half else 0
        scaled = weight.to(dtype).mul_(2.0**shift)
        self._unscale = 2.0**-shift
        self._packed = torch.ops.quantized.linear_prepack_fp16(
            scaled, None if bias is None else bias.to(dtype) * 2.0**shift
        )

    def forward(self, inputs: torch.Tensor) -> Any:
        return torch.ops.quantized.linear_dynamic_fp16(inputs, self._packed).mul_(self._unscale)


class _Blocked(nn.Module):
    """A linear layer whose weights are in oneDNN's blocked layout."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), None)
        self._bias = None if bias is None else bias.to(dtype)

    def forward(self, inputs: torch.Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self._bias, "none", [], "")


@cache
def _layout(stored: torch.dtype, dtype: torch.dtype) -> Callable[..., nn.Module] | None:
    widened = dtype == torch.float32 and stored in (torch.bfloat16, torch.float16)
    weight = torch.linspace(-1, 1, 64 * 64).reshape(64, 64).to(stored)
    inputs = torch.eye(64, dtype=dtype)
    for layout in (_HalfStored, _Blocked) if widened else (_Blocked,):
        try:
            if torch.equal(layout(weight, None, dtype)(inputs), weight.to(dtype).T):
                return layout
        except (AttributeError, RuntimeError, TypeError):
            continue
    return None


def pack(network: nn.Module, dtype: torch.dtype, read: Callable[[str], torch.Tensor]) -> None:
    """Replace the network's linear layers by packed ones that compute in `dtype`.

    `read` returns one of the network's parameters by name.
    """

    def replace(name: str) -> None:
        linear: Any = network.get_submodule(name)
        if layout := _layout(linear.weight.dtype, dtype):
            weight = read(f"{name}.weight")
            bias = None if linear.bias is None else linear.bias.detach()
            network.set_submodule(name, layout(weight, bias, dtype))

    names = [name for name, module in network.named_modules() if type(module) is nn.Linear]
    # Pack the largest layers first, while the most memory is free for their temporary copies.
    names.sort(key=lambda name: -network.get_parameter(f"{name}.weight").numel())
    with ThreadPoolExecutor(min(torch.get_num_threads(), 4)) as pool:
        list(pool.map(replace, names))
