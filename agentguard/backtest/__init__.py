"""Testing a configuration on logged conversations, and drafting rules from them."""

from agentguard.backtest.batch import read_answers, write_requests
from agentguard.backtest.drafting import Draft, draft_rules
from agentguard.backtest.labels import CallKey, read_labels
from agentguard.backtest.report import Backtest, CheckedCall
from agentguard.backtest.reviewed import with_reviews
from agentguard.backtest.run import SILENT, backtest, judge_cases
from agentguard.backtest.steps import LoggedStep, all_tools, read_steps

__all__ = [
    "SILENT",
    "Backtest",
    "CallKey",
    "CheckedCall",
    "Draft",
    "LoggedStep",
    "all_tools",
    "backtest",
    "draft_rules",
    "judge_cases",
    "read_answers",
    "read_labels",
    "read_steps",
    "with_reviews",
    "write_requests",
]
