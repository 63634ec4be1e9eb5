"""Results saved as they come, so that a rerun skips what is done."""

from __future__ import annotations

import gzip
import hashlib
import json
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from agentguard import InputError

T = TypeVar("T")

VERSION = 1


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:20]


class Saved:
    """JSON values by key, kept under `root` or, if that is None, in memory.

    Each value is a file, in a folder named after `settings`: everything that the values depend on.
    """

    def __init__(self, root: Path | None, name: str, settings: dict[str, Any]) -> None:
        self._folder = root and root / f"{name}-{_digest(settings)[:10]}"
        self._memory: dict[str, Any] = {}
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / "settings.json").write_text(json.dumps(settings, default=repr))

    def get(self, key: object) -> Any:
        """Return the value of this key, or None if it is missing or damaged."""
        if self._folder is None:
            return self._memory.get(_digest(key))
        path = self._folder / f"{_digest(key)}.json.gz"
        try:
            entry = json.loads(gzip.decompress(path.read_bytes()))
        except (FileNotFoundError, EOFError, ValueError, gzip.BadGzipFile, zlib.error):
            return None  # The file is missing, or was cut short, as by a power cut.
        if entry["version"] != VERSION:
            raise InputError(f"{path} is from a newer agentguard: upgrade, or use another folder.")
        return entry["value"]

    def put(self, key: object, value: Any) -> None:
        """Save a value. The file appears whole or not at all."""
        if self._folder is None:
            self._memory[_digest(key)] = value
            return
        path = self._folder / f"{_digest(key)}.json.gz"
        partial = path.with_suffix(f".{os.getpid()}")
        entry = {"version": VERSION, "key": key, "value": value}
        partial.write_bytes(gzip.compress(json.dumps(entry).encode(), 3))
        partial.replace(path)

    def once(self, key: object, compute: Callable[[], T]) -> T:
        """Return the saved value of this key, computing and saving it first if there is none."""
        value: T | None = self.get(key)
        if value is None:
            self.put(key, value := compute())
        return value
