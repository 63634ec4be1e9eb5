"""Sample several actions, pick the best, and ask a person when the model is unsure."""

from agentguard.actions import Action, ToolCall
from agentguard.errors import BudgetError, GuardError, InputError, MissingExtraError, ModelError
from agentguard.escalation import Candidate, Decision, Usage
from agentguard.guard import Guard
from agentguard.models import Budget, Model
from agentguard.models.scripted import ScriptedModel
from agentguard.selection import Policy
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
    "ScriptedModel",
    "ToolCall",
    "Usage",
]
