"""Finding the actions that have just failed, judging by the text of their results."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence

from agentguard.messages import Action, calls_in, text_of
from agentguard.messages.history import reads_as_failure
from agentguard.models import Message, Sample
from agentguard.selection.reader import Reader

_OPENING = 200
_MAY_PASS = re.compile(r"time[d -]*out|rate.?limit|retry|again|temporar|unavailable", re.IGNORECASE)


def just_failed(messages: Sequence[Message], reader: Reader) -> set[Hashable]:
    """Return the keys of the unbroken run of failed actions at the end of the conversation.

    An error that may be temporary, such as a time-out, ends the run: a retry could succeed.
    """
    failed: set[Hashable] = set()
    # An extracted action's result comes back as the user's turn.
    result_role = "tool" if reader.tools or not reader.extractor else "user"
    for at in range(len(messages) - 2, -1, -2):
        turn, result, *_ = messages[at : at + 2]
        if (turn["role"], result["role"]) != ("assistant", result_role):
            break
        text = text_of(result)
        if not reads_as_failure(text) or _MAY_PASS.search(text[:_OPENING]):
            break
        calls = calls_in(turn)
        action = Action(tool_calls=calls) if calls else None
        failed.add(reader.read(Sample(text_of(turn), action=action)).key)
    return failed
