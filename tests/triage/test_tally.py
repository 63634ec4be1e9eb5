import pytest

from agentguard.triage.tally import NO_REQUEST, Tally, worst_first


@pytest.mark.parametrize(
    ("counts", "went_wrong", "health"),
    [
        ({("finished", False): 19, ("finished", True): 1}, 19, 0.05),
        ({("unfinished", True): 1, ("unfinished", None): 1}, 1, 0.5),
        ({("finished", None): 9, ("finished", False): 1}, 1, 0.9),
        ({("finished", None): 990, ("finished", False): 9, ("finished", True): 1}, 9, 0.1),
        ({("finished", None): 990, ("finished", False): 10}, 10, 0.99),
        ({("handed off", None): 1, ("handed off", True): 1}, 0, 0.5),
        ({("ongoing", None): 5, ("waiting", None): 1}, 0, None),
        ({("unknown", None): 5, ("handed off", None): 1}, 0, None),
    ],
)
def test_an_outcome_outranks_a_status(counts, went_wrong, health):
    tally = Tally(counts)
    assert (tally.went_wrong, tally.health) == (went_wrong, health)


def test_goals_rank_by_what_went_wrong_and_greetings_come_last():
    tallies = {
        NO_REQUEST: Tally({("unfinished", None): 99}),
        1: Tally({("finished", None): 500}),
        2: Tally({("finished", False): 19, ("finished", True): 2}),
        3: Tally({("unfinished", None): 19, ("finished", None): 100}),
    }
    assert worst_first(tallies) == [2, 3, 1, NO_REQUEST]
