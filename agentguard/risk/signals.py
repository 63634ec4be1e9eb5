"""A signal is one piece of evidence about an action. It decides nothing: the gate does."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from agentguard.messages import Action, Message, PastCall, Record, Toolbox, past_calls

OBJECTS_FROM = 0.35
"""A judge objects to a call if its probability that the call is wrong is at least this.

On the dev runs of benchmarks/judge.py this is the lowest value that stops no more right writes
than 0.5 does.
"""


class Signal(Record):
    """One piece of evidence about an action, as kept in `Decision.signals`.

    Attributes:
        name: The kind of evidence, such as "confidence", "repeat" or "rule:refund_limit".
        value: For "confidence" and "risk_model", a score where higher is safer. For "judge", the
            probability that the call is wrong. A signal that is simply present has 1.
        message: One sentence that explains the evidence to a reviewer.
        call: The position of the call that it is about. None means the whole action.
        argument: The name of the argument at fault, if that is known.
        kind: The kind of mistake that the judge suspects, such as "policy" or "wrong_value".
    """

    name: str
    value: float | None = 1.0
    message: str
    call: int | None = None
    argument: str | None = None
    kind: str | None = None


@dataclass
class Case:
    """An action that is about to run, with everything that a signal may read.

    Attributes:
        messages: The conversation before the action, in OpenAI's format.
        tools: The tools that the model was offered.
        action: The proposed action.
        writes: The positions of the action's guarded calls. The others are look-ups.
        context: Facts that the application passed in, such as the signed-in user.
        now: The time of the step, in seconds since 1970.
    """

    messages: Sequence[Message]
    tools: Toolbox
    action: Action
    writes: Sequence[int]
    context: Mapping[str, Any] = field(default_factory=dict)
    now: float = field(default_factory=time.time)

    @cached_property
    def history(self) -> list[PastCall]:
        """The conversation's earlier calls, oldest first, each with its result."""
        return past_calls(self.messages)

    def about_writes(self, name: str, message: str) -> list[Signal]:
        """Return the same signal for each write, or one for the whole action if it has no write."""
        positions: Sequence[int | None] = self.writes if self.writes else [None]
        return [Signal(name=name, message=message, call=index) for index in positions]
