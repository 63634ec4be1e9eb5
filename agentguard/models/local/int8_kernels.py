"""The kernels in torch that multiply 8-bit integers, and the choice of one for this processor.

With the VNNI instructions, oneDNN is exact and fast. Without them, products are added in pairs that
overflow 16 bits, so inputs get only 7 bits. oneDNN then also repacks the weights on every call, and
FBGEMM is four times faster on the few rows of a decoding pass.
"""

from __future__ import annotations

import warnings
from contextlib import suppress
from functools import cache
from typing import Protocol

import torch

from agentguard.errors import InputError


class Kernel(Protocol):
    """A matrix of integers with a scale for each row, in the layout that one library reads."""

    def __init__(self, integers: torch.Tensor, scales: torch.Tensor) -> None: ...

    @staticmethod
    def encode(rows: torch.Tensor, zero: int) -> torch.Tensor:
        """Return rows of whole numbers as the kernel reads them. The byte `zero` stands for 0."""

    def __call__(self, rows: torch.Tensor, zero: int) -> torch.Tensor:
        """Return the float32 product of encoded rows with the matrix."""


class _OneDNN:
    def __init__(self, integers: torch.Tensor, scales: torch.Tensor) -> None:
        packed = torch.ops.onednn.qlinear_prepack(integers, None)
        self._weights = packed, scales.clone(), torch.zeros(1, dtype=torch.long)

    @staticmethod
    def encode(rows: torch.Tensor, zero: int) -> torch.Tensor:
        return rows.to(torch.int8).view(torch.uint8).add_(zero)

    def __call__(self, rows: torch.Tensor, zero: int) -> torch.Tensor:
        outputs: torch.Tensor = torch.ops.onednn.qlinear_pointwise.default(
            rows, 1.0, zero, *self._weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return outputs


class _FBGEMM:
    def __init__(self, integers: torch.Tensor, scales: torch.Tensor) -> None:
        zeros = torch.zeros(len(scales), dtype=torch.long)
        weights = torch._make_per_channel_quantized_tensor(integers, scales.double(), zeros, 0)
        self._packed = torch.ops.quantized.linear_prepack(weights, None)

    @staticmethod
    def encode(rows: torch.Tensor, zero: int) -> torch.Tensor:
        return rows

    def __call__(self, rows: torch.Tensor, zero: int) -> torch.Tensor:
        multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default
        outputs: torch.Tensor = multiply(rows, 1.0, zero, self._packed)
        return outputs


@cache
def best_kernel() -> tuple[type[Kernel], int]:
    """Return the fastest exact kernel, and the largest integer that its inputs may be."""
    candidates: list[tuple[type[Kernel], int]] = [(_OneDNN, 127), (_FBGEMM, 63), (_OneDNN, 63)]
    if torch.cpu.get_capabilities().get("avx2"):
        for kernel, limit in candidates:
            # torch means to remove the tensors that FBGEMM is built from, and warns of that once.
            with suppress(AttributeError, RuntimeError), warnings.catch_warnings(action="ignore"):
                if _is_exact(kernel, limit):
                    return kernel, limit
    raise InputError('int8 needs an x86 processor with AVX2: use dtype="float32" on this machine.')


def has_vnni() -> bool:
    """Return whether the kernel runs on the VNNI instructions, with which a row costs far less."""
    return best_kernel() == (_OneDNN, 127)


def _is_exact(kernel: type[Kernel], limit: int) -> bool:
    """Return whether the kernel gets the largest possible sums right, for one row and for many."""
    multiply = kernel(torch.full((64, 256), 127, dtype=torch.int8), torch.ones(64))
    batches = (kernel.encode(torch.full((n, 256), float(limit)), limit + 1) for n in (1, 64))
    return all((multiply(rows, limit + 1) == 256 * 127 * limit).all() for rows in batches)
