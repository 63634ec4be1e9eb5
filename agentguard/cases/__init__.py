"""Cases: reviewed steps kept in a file, as tests for a new prompt, model or configuration."""

from agentguard.cases.collection import add_cases
from agentguard.cases.file import CaseFile, ReviewedCase
from agentguard.cases.results import CaseResult, CaseResults
from agentguard.cases.runner import run_cases

__all__ = ["CaseFile", "CaseResult", "CaseResults", "ReviewedCase", "add_cases", "run_cases"]
