"""Converting a network's linear layers to 8 bits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import nn

from agentguard.errors import InputError
from agentguard.models.local import int8
from agentguard.models.local.disk_cache import DiskCache, Tensors

_SAME_INPUT = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}

# The network reads this text once, to show which input channels of each layer are large.
_PROBE = """Good morning! My parcel (order 58213) was due on 14 March, and it still hasn't arrived.
Could you find out where it is, and refund the $9.50 that I paid? ¿Dónde está mi paquete? 谢谢。

I'm sorry about the delay. First I will look the order up, because a refund depends on its status.
{"name": "find_order", "arguments": {"id": 58213, "fields": ["status", "carrier"], "urgent": true}}
```python
def total(items):
    return sum(item.price * item.count for item in items if not item.returned)
```
Then run `grep -c "late" /var/log/orders.txt | sort -n`. Rivers carry sand to the sea, where storms
slowly shape it into islands."""


def quantize(
    network: Any, tokenizer: Any, read: Callable[[str], torch.Tensor], disk: DiskCache
) -> None:
    """Give the network 8-bit linear layers. Everything else then computes in float32.

    `read` returns one of the network's parameters by name. `disk` keeps the rounded weights.
    """
    if any(parameter.ndim > 2 for parameter in network.parameters()):
        raise InputError('int8 cannot hold a mixture of experts: use dtype="bfloat16" instead.')
    groups: dict[str, list[str]] = defaultdict(list)
    for name, module in network.named_modules():
        if type(module) is nn.Linear:
            parent, dot, child = name.rpartition(".")
            groups[parent + dot + _SAME_INPUT.get(child, child)].append(name)
    biases = {name: network.get_submodule(name).bias for names in groups.values() for name in names}

    def install(names: list[str], rounded: Tensors) -> None:
        rounder = int8.InputRounder(rounded["factors"], len(names))
        for name in names:
            layer = int8.Int8Linear(rounder, rounded[name], rounded[f"{name}.scales"], biases[name])
            network.set_submodule(name, layer)

    def convert(names: list[str], inputs: torch.Tensor) -> None:
        matrices = [read(f"{name}.weight") for name in names]
        rounded = {"factors": int8.smoothing_factors(inputs, matrices)}
        for name, matrix in zip(names, matrices, strict=True):
            rounded[name], rounded[f"{name}.scales"] = int8.round_weights(
                matrix, rounded["factors"]
            )
        disk.put(names[0], rounded)
        install(names, rounded)

    def restore(names: list[str]) -> None:
        if saved := disk.get(names[0]):
            install(names, saved)
        else:
            for name in names:
                network.set_submodule(name, _Unconverted(network, name, names, convert))

    # The output layer is the largest. It goes first, while the most memory is free for its copy.
    with ThreadPoolExecutor(min(torch.get_num_threads(), 4)) as pool:
        list(pool.map(restore, reversed(groups.values())))
    embeddings = network.get_input_embeddings()
    name = next(name for name, module in network.named_modules() if module is embeddings)
    scale = getattr(embeddings, "scalar_embed_scale", 1.0)
    network.set_submodule(name, _Embeddings(read(f"{name}.weight"), scale))
    for parameter in network.parameters():
        parameter.data = parameter.data.to(torch.float32, copy=True)
    if any(isinstance(module, _Unconverted) for module in network.modules()):
        with torch.no_grad():
            network(input_ids=torch.tensor([tokenizer.encode(_PROBE)]), use_cache=False)


class _Unconverted(nn.Module):
    """Stands in for a linear layer until the first input arrives, which smoothing needs."""

    def __init__(
        self, network: Any, name: str, group: list[str], convert: Callable[..., None]
    ) -> None:
        super().__init__()
        self._convert: Callable[..., None] = lambda inputs: convert(group, inputs)
        self._converted: Callable[[], Any] = lambda: network.get_submodule(name)

    def forward(self, inputs: torch.Tensor) -> Any:
        self._convert(inputs)
        return self._converted()(inputs)


class _Embeddings(nn.Module):
    """Token embeddings that stay in their file, so that only the rows in use take up memory."""

    def __init__(self, table: torch.Tensor, scale: float) -> None:
        super().__init__()
        self._table, self._scale = table, scale

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self._table[ids].float().mul_(self._scale)
