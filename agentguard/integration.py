"""What a framework's integration may use, besides `agentguard`, `.messages`, `.models` and `.wire`.

An integration only translates. It turns the framework's request into a `Prompt`, runs
`Guard.step`, and turns a held decision into the framework's own pause. `resolve` then says what
the verdict means for each call. docs/integrations.md has an example.
"""

from agentguard._internal.flow import (
    Call,
    Emit,
    Flow,
    arun,
    astream,
    awaited,
    relabelled,
    run,
    stream,
)
from agentguard._internal.terminal import printable
from agentguard.config import Settings, SettingsWithModel
from agentguard.messages.history import GUARD_NOTE
from agentguard.reviews.pauses import (
    Answer,
    PausingRun,
    RunOptions,
    check_can_pause,
    first_id,
    folded_result,
    resumed,
)
from agentguard.reviews.requests import Handler, RequestReview
from agentguard.reviews.turns import REFERENCE
from agentguard.reviews.verdicts import (
    CallVerdict,
    Resolution,
    ResolvedCall,
    Verdict,
    not_run,
    resolve,
)
from agentguard.reviews.veto import Veto
from agentguard.risk.history_signals import REPLY, HeldCall, as_calls
from agentguard.risk.inspector import Situation, as_context
from agentguard.risk.rules import Rule
from agentguard.step import StepResult

__all__ = [
    "GUARD_NOTE",
    "REFERENCE",
    "REPLY",
    "Answer",
    "Call",
    "CallVerdict",
    "Emit",
    "Flow",
    "Handler",
    "HeldCall",
    "PausingRun",
    "RequestReview",
    "Resolution",
    "ResolvedCall",
    "Rule",
    "RunOptions",
    "Settings",
    "SettingsWithModel",
    "Situation",
    "StepResult",
    "Verdict",
    "Veto",
    "arun",
    "as_calls",
    "as_context",
    "astream",
    "awaited",
    "check_can_pause",
    "first_id",
    "folded_result",
    "not_run",
    "printable",
    "relabelled",
    "resolve",
    "resumed",
    "run",
    "stream",
]
