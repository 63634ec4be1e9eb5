"""Loading a network at the precision, and on the device, that suit the machine."""

from __future__ import annotations

import copy
import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from huggingface_hub.errors import HFValidationError
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils.hub import cached_file

from agentguard.errors import InputError, ModelError
from agentguard.models.identity import DTYPES
from agentguard.models.local import tree_attention
from agentguard.models.local.disk_cache import DiskCache
from agentguard.models.local.int8_kernels import best_kernel
from agentguard.models.local.packed_weights import pack
from agentguard.models.local.quantization import quantize


class Loaded(NamedTuple):
    """A network that is ready to run. `identity` tells it from any that computes other numbers."""

    network: Any
    tokenizer: Any
    dtype: torch.dtype
    identity: object = None


def best_device() -> torch.device:
    """Return the machine's accelerator, or the CPU if it has none."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def best_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the device computes in it natively, and otherwise the next best."""
    if device.type == "cpu":
        # Without these instructions bfloat16 is emulated, and many times slower than float32.
        return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float16
    return torch.bfloat16


def cache_dtype(device: torch.device, dtype: torch.dtype) -> torch.dtype:
    """Return the precision of the key-value cache, for a model of this precision."""
    return best_dtype(device) if dtype == torch.int8 else dtype


def load(name: str, device: str | None, dtype: str | None) -> Loaded:
    """Load a network and its tokenizer from a folder or the Hugging Face Hub."""
    if dtype is not None and dtype not in DTYPES:
        raise InputError(f"Unknown dtype {dtype!r}: use one of {', '.join(DTYPES)}.")
    place = torch.device(device or ("cpu" if dtype == "int8" else best_device()))
    precision = getattr(torch, dtype) if dtype else best_dtype(place)
    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        packs = place.type == "cpu" and tree_attention.supports(config)
        if precision == torch.int8:
            _check_int8(place, config)
        network: Any = AutoModelForCausalLM.from_pretrained(
            name, dtype="auto" if packs else precision, trust_remote_code=False
        )
    except InputError:
        raise
    except (OSError, ValueError, HFValidationError) as error:
        raise ModelError(
            f"Cannot load the model {name!r} ({str(error).strip().splitlines()[0]}): "
            "check its name on huggingface.co and your access to it, or pass a local folder."
        ) from error
    folder = Path(
        name if os.path.isdir(name) else Path(cached_file(name, "config.json") or "").parent
    )
    identity = _identity(folder, place, precision)
    if precision == torch.int8:
        disk = DiskCache("weights", identity)
        quantize(network.eval(), tokenizer, _reader(folder, network), disk)
        disk.expire()
    elif packs:
        pack(network, precision, _reader(folder, network))
        # Convert the parameters but not the buffers: rotary frequencies must stay in float32.
        for parameter in network.parameters():
            parameter.data = parameter.data.to(precision, copy=True)
        _refresh_constants(network)
    # glibc keeps the memory of the weights' temporary copies, a fifth as much again, until asked.
    with suppress(AttributeError, OSError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)
    return Loaded(network.to(place).eval(), tokenizer, precision, identity)


def copy_sharing_weights(network: Any) -> Any:
    """Copy a network but not its weights, so that the original keeps its attention function."""
    return copy.deepcopy(network, {id(p): p for p in network.parameters()}).eval()


def _check_int8(device: torch.device, config: Any) -> None:
    """Raise `InputError` if this model cannot run in 8 bits on this device."""
    if device.type != "cpu":
        raise InputError(f'int8 runs only on the CPU: use dtype="bfloat16" on {device}.')
    if not tree_attention.supports(config):
        raise InputError(f"int8 does not support this {config.model_type} model: leave dtype out.")
    best_kernel()


def _refresh_constants(network: Any) -> None:
    # Gemma's embedding scale was rounded to the precision at which the file was read.
    embeddings = network.get_input_embeddings()
    if hasattr(embeddings, "scalar_embed_scale"):
        embeddings.embed_scale = torch.tensor(embeddings.scalar_embed_scale)


def _identity(folder: Path, device: torch.device, dtype: torch.dtype) -> object:
    """Return all that a network's numbers depend on. Rewriting any of its files changes this."""
    paths = sorted(path.resolve() for path in folder.iterdir() if path.is_file())
    files = [(str(p), (s := p.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for p in paths]
    kernels = best_kernel()[1] if dtype == torch.int8 else None, cache_dtype(device, dtype)
    return files, device.type, dtype, kernels, str(torch.__version__), transformers.__version__


def _reader(folder: Path, network: Any) -> Callable[[str], torch.Tensor]:
    """Return a function that reads one of the network's parameters from the model's files.

    Each tensor gets its own memory map, so its pages are released as soon as the tensor is freed.
    Reading the network's own copy would keep that copy in memory beside the converted one.
    """
    files = {}
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "pt") as tensors:
            files.update(dict.fromkeys(tensors.keys(), path))
    parameters = dict(network.named_parameters(remove_duplicate=False))
    # Tied parameters are stored once, under their first name.
    stored_as = {id(parameter): key for key, parameter in network.named_parameters()}

    def read(key: str) -> torch.Tensor:
        loaded: torch.Tensor = parameters[key].detach()
        key = stored_as[id(parameters[key])]
        if key not in files:
            return loaded
        with safe_open(files[key], "pt") as tensors:
            tensor: torch.Tensor = tensors.get_tensor(key)
        return tensor if tensor.dtype == loaded.dtype else loaded

    return read
