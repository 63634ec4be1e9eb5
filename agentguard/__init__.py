"""Sample several actions, pick the best, and ask a person when the model is unsure."""

from typing import TYPE_CHECKING

from agentguard.errors import (
    BudgetError,
    GuardError,
    InputError,
    MissingExtraError,
    ModelError,
    StoreError,
)
from agentguard.exports import on_first_use

if TYPE_CHECKING:
    from agentguard.actions import Action, ToolCall
    from agentguard.calibrating import calibrate
    from agentguard.escalation import Candidate, Decision, Usage
    from agentguard.guard import Guard
    from agentguard.models import Budget, Model
    from agentguard.models.scripted import ScriptedModel
    from agentguard.reviews import ReviewQueue
    from agentguard.selection import Policy
    from agentguard.settings import Webhook
    from agentguard.store import Store
    from agentguard.uncertainty import ResponseTree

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

__getattr__ = on_first_use(
    __name__,
    {
        "actions": "Action ToolCall",
        "calibrating": "calibrate",
        "escalation": "Candidate Decision Usage",
        "guard": "Guard",
        "models": "Budget Model",
        "models.scripted": "ScriptedModel",
        "reviews": "ReviewQueue",
        "selection": "Policy",
        "settings": "Webhook",
        "store": "Store",
        "uncertainty": "ResponseTree",
    },
)
