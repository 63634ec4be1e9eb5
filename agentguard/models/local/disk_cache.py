"""Tensors that are kept on disk between runs: 8-bit weights, and system prompts that were read.

The cache only saves time. A file that is missing, damaged or cannot be written is computed again.
"""

from __future__ import annotations

import hashlib
import logging
import math
import os
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from agentguard._internal.folders import model_cache_folder
from agentguard.errors import InputError

logger = logging.getLogger("agentguard")

Tensors = dict[str, torch.Tensor]

VERSION = 1
"""Raise this when the same model and key would give other tensors, so that old files go unused."""

_DEFAULT_GIB = 20
_SHARES = {"weights": 0.8, "prompts": 0.2}
_MAX_IDLE_SECONDS = 30 * 24 * 3600


class DiskCache:
    """One model's entries of one kind, each in a file that only its owner can read.

    All models share a limit on each kind's size, and the least recently used files go first.
    `identity` must differ between any two models or precisions that give different tensors.
    """

    def __init__(self, kind: Literal["weights", "prompts"], identity: object) -> None:
        self._folder = model_cache_folder(kind)
        self._prefix = hashlib.sha256(repr((VERSION, identity)).encode()).hexdigest()[:32]
        self._max_bytes = _allowed_gib() * _SHARES[kind] * 2**30

    @property
    def is_on(self) -> bool:
        """False if the user turned the cache off, or if writing to it has failed."""
        return self._max_bytes > 0

    def get(self, key: str) -> Tensors | None:
        """Return an entry, or None if there is no sound one."""
        path = self._path(key)
        if not self.touch(key):
            return None
        with suppress(OSError, SafetensorError, RuntimeError), safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if file.metadata() == _checksum(path, tensors):
                return tensors
        with suppress(OSError):
            path.unlink()
        return None

    def touch(self, key: str) -> bool:
        """Mark an entry as used just now, and return whether the entry exists."""
        if self.is_on:
            with suppress(OSError):
                os.utime(self._path(key))
                return True
        return False

    def put(self, key: str, tensors: Tensors) -> None:
        """Save an entry. Other processes see either all of it or none of it."""
        size, path = sum(tensor.nbytes for tensor in tensors.values()), self._path(key)
        if size >= self._max_bytes:
            return
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._folder.chmod(0o700)
            self._shrink_to(self._max_bytes - size)
            handle, partial = tempfile.mkstemp(dir=self._folder, prefix=self._prefix)
            os.close(handle)
            try:
                save_file(tensors, partial, _checksum(path, tensors))
                os.chmod(partial, 0o600)
                os.replace(partial, path)
            finally:
                Path(partial).unlink(missing_ok=True)
        except (OSError, SafetensorError) as error:
            logger.warning("Cannot write to %s, so restarts stay slow: %s", self._folder, error)
            self._max_bytes = 0

    def expire(self) -> None:
        """Delete the files of any model that are too old, or that exceed the limit on size."""
        if self.is_on:
            self._shrink_to(self._max_bytes)

    def clear(self) -> None:
        """Delete this model's entries."""
        for path in self._folder.glob(f"{self._prefix}*"):
            with suppress(OSError):
                path.unlink()

    def _path(self, key: str) -> Path:
        return self._folder / f"{self._prefix}-{key}.safetensors"

    def _shrink_to(self, room: float) -> None:
        files = []
        with suppress(OSError):
            for entry in os.scandir(self._folder):
                with suppress(OSError):  # Another process may be deleting files too.
                    files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        for used, size, path in sorted(files, reverse=True):
            room -= size
            if room < 0 or time.time() - used > _MAX_IDLE_SECONDS:
                with suppress(OSError):
                    os.unlink(path)


def _allowed_gib() -> float:
    text = os.environ.get("AGENTGUARD_MODEL_CACHE_GIB") or str(_DEFAULT_GIB)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise InputError(f"AGENTGUARD_MODEL_CACHE_GIB is {text!r}: use a number, or 0 for no cache.")


def _checksum(path: Path, tensors: Tensors) -> dict[str, str]:
    total = zlib.crc32(path.name.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype} {tensor.shape}".encode(), total)
        total = zlib.crc32(tensor.view(torch.uint8).numpy().data, total)
    return {"crc32": str(total)}
