import pytest

from agentguard.triage.issues import Cell, Pattern, Timeline, fix_first, rank_issues

WEEK = Timeline(0, 7 * 86_400)


def issue_of(before, after, timeline=WEEK, traffic=(200, 200)):
    cells = [Cell("", 0, period, n, 0, 0, 0) for period, n in zip((0, 11), traffic, strict=True)]
    cells += [Cell("a", 1, 0, before, 0, 0, 0.5), Cell("a", 1, 11, after, 0, 0, 0)]
    (issue,) = rank_issues({"a": Pattern(kind="hand_off")}, cells, timeline, {1: "Refunds"})
    return issue


@pytest.mark.parametrize(
    ("before", "after", "trend"), [(5, 40, "rising"), (40, 5, "falling"), (20, 26, "steady")]
)
def test_a_trend_needs_a_clear_change(before, after, trend):
    assert issue_of(before, after).trend == trend


def test_more_traffic_is_no_trend():
    assert issue_of(10, 100, traffic=(100, 1000)).trend == "steady"


def test_the_minutes_of_an_import_are_no_trend():
    issue = issue_of(5, 40, Timeline(0, 300))
    assert (issue.trend, issue.series) == (None, [])


def test_an_issue_that_does_little_harm_is_not_to_fix_first():
    assert fix_first([issue_of(5, 5)]) == []


def test_the_evidence_gives_the_count_the_goal_and_the_outcomes():
    cells = [Cell("", 0, 0, 100, 70, 30, 0), Cell("a", 1, 0, 20, 2, 18, 9)]
    (issue,) = rank_issues({"a": Pattern(kind="hand_off")}, cells, WEEK, {1: "Refunds"})
    assert issue.evidence == (
        "This concerns 20 conversations (20%), all of them with the goal “Refunds”. "
        "18 of the 20 failed, against 15% of the others."
    )
