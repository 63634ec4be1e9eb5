"""The response tree, and the confidence measures."""

from agentguard.uncertainty.tree import ActionMass, Leaf, ResponseTree, Segment

__all__ = ["ActionMass", "Leaf", "ResponseTree", "Segment"]
