"""Analysing logged conversations, with no labels: what users wanted, and whether they got it.

`pipeline.py` runs the stages in this order:

  corpus.py, briefs.py   read each conversation once
  hand_offs.py           whether the agent passed the user to a person
  goals/                 what each user wanted
  completion/            whether each conversation reached its end
  failures/              which conversations probably failed, and the issues behind them
  summary/               rates, comparisons and notes, as the types in results.py
  repository.py          keeps the results in the store
"""

from agentguard.errors import needs_extra

with needs_extra("analysis", "Analysis"):
    from agentguard.analysis.monitor import Monitor
    from agentguard.analysis.pipeline import analyze
    from agentguard.analysis.results import Analysis

__all__ = ["Analysis", "Monitor", "analyze"]
