"""Warnings that every step would otherwise repeat."""

import logging
from functools import lru_cache


@lru_cache(maxsize=1024)
def warn_once(message: str) -> None:
    """Log a warning, unless this process has logged the same one lately."""
    logging.getLogger("agentguard").warning("%s", message)
