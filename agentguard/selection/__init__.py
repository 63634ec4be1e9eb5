"""From samples to a choice: reading them, grouping equal actions, and the policies."""

from agentguard.selection.policies import (
    POLICIES,
    Policy,
    adaptive_sc,
    adaptive_soft_sc,
    soft_sc,
)
from agentguard.selection.proposals import Option, Proposal, group
from agentguard.selection.reader import Reader

__all__ = [
    "POLICIES",
    "Option",
    "Policy",
    "Proposal",
    "Reader",
    "adaptive_sc",
    "adaptive_soft_sc",
    "group",
    "soft_sc",
]
