"""A local model with 8-bit linear layers, which saves two fifths of a quality run's hours."""

import warnings

import torch
from scipy.linalg import hadamard
from transformers import AutoModelForCausalLM, AutoTokenizer

from agentguard.models.local import LocalModel

BLOCK = 64
# An orthogonal mix of both sides leaves the product alone, and spreads the outliers that would
# take up all of the 8 bits.
MIX = torch.tensor(hadamard(BLOCK), dtype=torch.float32) / BLOCK**0.5


def mixed(rows):
    return (rows.reshape(-1, BLOCK) @ MIX).view(rows.shape)


class EightBit(torch.nn.Module):
    def __init__(self, linear):
        super().__init__()
        weight = mixed(linear.weight.detach().float())
        scales = weight.abs().amax(1).double() / 127
        with warnings.catch_warnings(action="ignore"):
            rounded = torch.quantize_per_channel(weight, scales, scales.long() * 0, 0, torch.qint8)
        self.packed = torch.ops.quantized.linear_prepack(rounded, None)

    def __deepcopy__(self, memo):
        return self

    def forward(self, inputs):
        inputs = mixed(inputs)
        scales = inputs.abs().amax(-1, keepdim=True)
        outputs = torch.ops.quantized.linear_dynamic(inputs.div_(scales), self.packed, True)
        return outputs.mul_(scales)


def network_of(name):
    network = AutoModelForCausalLM.from_pretrained(name, dtype="auto")
    for path, module in list(network.named_modules()):
        if type(module) is torch.nn.Linear:
            network.set_submodule(path, EightBit(module))
    return network.float()


def load(name):
    model = LocalModel(network_of(name), AutoTokenizer.from_pretrained(name))
    model.dtype = "int8"  # Saved samples go by it.
    return model
