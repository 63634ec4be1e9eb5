from collections import Counter

import numpy as np

from agentguard.analysis.failures.grouping import group_into_issues
from agentguard.analysis.failures.symptoms import Symptom

IDS = list(map(str, range(100)))
UNKNOWN = np.full(100, np.nan)


def ranking(rows_by_tool, outcomes=UNKNOWN, kind="tool_error"):
    """Return the tools of the issues, the most harmful first."""
    symptoms = [
        [Symptom(kind, 0, tool) for tool, rows in rows_by_tool.items() if row in rows]
        for row in range(100)
    ]
    patterns, occurrences = group_into_issues(IDS, symptoms, outcomes)
    weights = Counter()
    for occurrence in occurrences:
        weights[patterns[occurrence.issue].tool] += occurrence.weight
    return [tool for tool, _ in weights.most_common()]


def test_an_issue_needs_three_conversations():
    assert ranking({"a": range(3), "b": range(50, 52)}) == ["a"]


def test_outcomes_outrank_how_common_an_issue_is():
    rows, outcomes = {"common": range(40), "fatal": range(90, 100)}, np.zeros(100)
    outcomes[90:] = 1
    assert (ranking(rows), ranking(rows, outcomes)) == (["common", "fatal"], ["fatal", "common"])


def test_a_second_symptom_of_the_same_conversations_yields_to_another_problem():
    rows = {"a": range(30), "echo": range(29), "b": range(50, 70)}
    assert ranking(rows) == ["a", "b", "echo"]


def test_a_tool_is_blamed_only_if_it_clearly_fails_more():
    outcomes = (np.arange(100) % 4 == 0) * 1.0
    outcomes[:15] = 1
    assert ranking({"bad": range(15), "usual": range(40, 80)}, outcomes, "failing_tool") == ["bad"]


def test_a_tool_that_mostly_fails_is_blamed_though_no_other_has_outcomes():
    outcomes = UNKNOWN.copy()
    outcomes[:30] = np.arange(30) < 27
    assert ranking({"bad": range(30), "other": range(30, 60)}, outcomes, "failing_tool") == ["bad"]


def test_a_few_recorded_failures_alone_blame_no_busy_tool():
    outcomes = UNKNOWN.copy()
    outcomes[:12] = 1
    assert ranking({"busy": range(90)}, outcomes, "failing_tool") == []


def test_the_same_failures_are_not_listed_twice_without_a_cause():
    outcomes = (np.arange(100) < 27) * 1.0
    assert ranking({"a": range(30), "twin": range(30)}, outcomes, "failing_tool") == ["a"]
