"""From samples to a choice: reading them, grouping equal actions, and the policies."""

from agentguard.selection.policies import (
    POLICIES,
    adaptive_sc,
    adaptive_soft_sc,
    as_policy,
    soft_sc,
)
from agentguard.selection.policy import Policy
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
    "as_policy",
    "group",
    "soft_sc",
]
