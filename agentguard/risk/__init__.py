"""The decision, and the rules that say when a person must see it."""

from agentguard.risk.decision import Basis, Candidate, Decision, Usage
from agentguard.risk.gate import Override, Rules

__all__ = ["Basis", "Candidate", "Decision", "Override", "Rules", "Usage"]
