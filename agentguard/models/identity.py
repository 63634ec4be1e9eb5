"""A model's name and version, which identify it in reports and in stored results."""

import os
from pathlib import Path

from agentguard.models.protocol import stable_hash

DTYPES = ("float32", "bfloat16", "float16", "int8")
"""The precisions in which a local model can compute."""


def name_of(model: object) -> str | None:
    """Return a model's name, or its class's name if it has none."""
    return None if model is None else getattr(model, "name", type(model).__name__)


def precision_of(model: object) -> str | None:
    """Return which of `DTYPES` a local model computes in, or None for any other model."""
    name = str(getattr(model, "dtype", "")).removeprefix("torch.")
    return name if name in DTYPES else None


def version_of(model: object) -> str | None:
    """Return a model's name with a hash of its server, parameters and files.

    The name alone stays the same when any of those changes, as after retraining a folder.
    """
    name, serving = name_of(model), getattr(model, "serving", None)
    if options := getattr(model, "template_options", None):
        serving = serving, sorted(options.items())
    files = Path(name).iterdir() if name and os.path.isdir(name) else ()
    written = max((file.stat().st_mtime for file in files if file.is_file()), default=None)
    return f"{name} {stable_hash(serving, written):x}" if serving or written else name
