"""Calling the user's callbacks, which only watch and so must never break the agent."""

import logging
from collections.abc import Callable
from typing import Any

logger = logging.getLogger("agentguard")


def notify(callback: Callable[[Any], object] | None, value: object) -> None:
    """Pass a value to the callback, if there is one. An error in the callback is only logged."""
    try:
        if callback:
            callback(value)
    except Exception:
        logger.exception("A callback failed, and the step went on")
