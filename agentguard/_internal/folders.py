"""Where agentguard keeps the files that it could make again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Return agentguard's folder in the user's cache. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "agentguard").expanduser()


def model_cache_folder(kind: str) -> Path:
    """Return the folder of local models' "weights" or "prompts"."""
    return cache_folder() / f"model-{kind}"
