"""Whether an action may run: the signals about it, the gate that weighs them, and calibration.

`inspector.py` collects the signals, and `gate.py` turns them into an outcome.
"""

from agentguard.risk.decision import Attempt, Candidate, Decision, Outcome, Usage
from agentguard.risk.signals import Case, Signal

__all__ = ["Attempt", "Candidate", "Case", "Decision", "Outcome", "Signal", "Usage"]
