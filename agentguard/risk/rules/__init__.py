"""Rules: conditions on a tool call, written in CEL, that must hold before the call runs."""

from agentguard.risk.rules.rule import Effect, Rule
from agentguard.risk.rules.rule_set import UNCHECKED, RuleSet

__all__ = ["UNCHECKED", "Effect", "Rule", "RuleSet"]
