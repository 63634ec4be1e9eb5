"""What users wanted, how often they got it, and what changed: all without labels."""

from agentguard.errors import needs_extra

with needs_extra("analysis", "Analysis"):
    from agentguard.analysis.monitor import Monitor
    from agentguard.analysis.pipeline import analyze
    from agentguard.analysis.results import Analysis

__all__ = ["Analysis", "Monitor", "analyze"]
