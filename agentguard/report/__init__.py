"""The guard's own report: what the guard stopped, what it missed, and what that cost."""

from agentguard.report.builder import build_report
from agentguard.report.prices import Price, saved_prices, set_price
from agentguard.report.results import Report

__all__ = ["Price", "Report", "build_report", "saved_prices", "set_price"]
