import time

import pytest

from agentguard.report import build_report
from agentguard.report.people import answer_times, reviewer_time
from testkit.reports import audit, hold, review, set_times


def test_only_back_to_back_answers_of_one_reviewer_are_timed():
    answers = [
        ("a", 0, 100),
        ("b", 0, 110),
        ("a", 0, 130),
        ("a", 140, 150),  # It arrived while the reviewer was idle.
        ("a", 0, 1000),  # After a break.
    ]
    assert answer_times(answers) == [30]


@pytest.mark.parametrize(("timed", "minutes"), [(9, 20), (10, 10)])
def test_a_minute_is_assumed_until_enough_answers_are_timed(timed, minutes):
    assert reviewer_time(15, 5, [30] * timed).minutes == minutes


def test_waiting_covers_verdicts_and_deadlines_but_not_audits(store):
    now = time.time()
    for wait in (10, 20):
        set_times(store, review(store, "approve").id, created=now, decided=now + wait)
    set_times(store, hold(store)[1].id, created=now - 100, deadline=now - 10)
    audit(store, True)
    waiting = build_report(store).enforced.waiting
    assert (waiting.escalations, waiting.median_seconds, waiting.p90_seconds) == pytest.approx(
        (3, 20, 90)
    )
