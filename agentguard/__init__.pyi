from .config import Config, Webhook
from .errors import BudgetError, GuardError, InputError, MissingExtraError, ModelError, StoreError
from .guard import Guard
from .messages import Action, ToolCall
from .models import Budget, Model
from .models.scripted import ScriptedModel
from .reviews import ReviewQueue
from .reviews.labels import calibrate
from .risk import Candidate, Decision, Signal, Usage
from .selection import Policy
from .store import Store
from .uncertainty import ResponseTree

__all__ = [
    "Action",
    "Budget",
    "BudgetError",
    "Candidate",
    "Config",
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
    "Signal",
    "Store",
    "StoreError",
    "ToolCall",
    "Usage",
    "Webhook",
    "calibrate",
]
