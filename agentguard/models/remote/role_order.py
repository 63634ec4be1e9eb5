"""Fitting the guard's notes into a history, for models that insist on alternating roles."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from agentguard.messages import Message, text_of
from agentguard.messages.history import GUARD_NOTE
from agentguard.models.quirks import ALTERNATING_ROLES, ROLE_FILLER


def with_fillers(
    model_name: str, messages: Sequence[Any], as_chat: Callable[[Any], Message] = dict
) -> Sequence[Any]:
    """Return the messages with an assistant message before each note that needs one.

    `as_chat` gives the role and the content of a message that is not in the chat format.
    """
    if not re.search(ALTERNATING_ROLES, model_name, re.IGNORECASE):
        return messages
    result, previous_role = [], None
    for message in messages:
        seen = as_chat(message)
        is_note = seen["role"] == "user" and text_of(seen).startswith(GUARD_NOTE)
        if is_note and previous_role in ("user", "tool"):
            result.append({"role": "assistant", "content": ROLE_FILLER})
        result.append(message)
        previous_role = seen["role"]
    return result
