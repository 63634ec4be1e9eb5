"""Sample several actions, pick the best, and ask a person when the model is unsure."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentguard.actions import Action, ToolCall
from agentguard.errors import (
    BudgetError,
    GuardError,
    InputError,
    MissingExtraError,
    ModelError,
    StoreError,
)
from agentguard.escalation import Candidate, Decision, Usage
from agentguard.guard import Guard
from agentguard.models import Budget, Model
from agentguard.models.scripted import ScriptedModel
from agentguard.selection import Policy
from agentguard.settings import Webhook
from agentguard.uncertainty import ResponseTree

if TYPE_CHECKING:
    from agentguard.calibrating import calibrate
    from agentguard.reviews import ReviewQueue
    from agentguard.store import Store

_SLOW_TO_IMPORT = {"Store": "store", "ReviewQueue": "reviews", "calibrate": "calibrating"}

__all__ = [
    "Action",
    "Budget",
    "BudgetError",
    "Candidate",
    "Decision",
    "Guard",
    "GuardError",
    "InputError",
    "MissingExtraError",
    "Model",
    "ModelError",
    "Policy",
    "ResponseTree",
    "ReviewQueue",
    "ScriptedModel",
    "Store",
    "StoreError",
    "ToolCall",
    "Usage",
    "Webhook",
    "calibrate",
]


def __getattr__(name: str) -> Any:
    if name not in _SLOW_TO_IMPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_SLOW_TO_IMPORT[name]}"), name)
