import random

import pytest
from scipy.stats import binomtest

from agentguard.report.intervals import Stratum, misses_of, share_of


@pytest.mark.parametrize(("count", "total"), [(0, 1), (1, 1), (0, 30), (3, 50), (700, 5000)])
def test_a_share_has_the_exact_interval(count, total):
    share, exact = share_of(count, total), binomtest(count, total).proportion_ci()
    assert (share.low, share.high) == pytest.approx(tuple(exact), abs=1e-5)


def test_each_audit_rate_has_its_own_weight():
    rarely, always = Stratum(1000, 10, right=10), Stratum(10, 10, wrong=10)
    assert misses_of([rarely, always]).estimate == 10


def test_a_full_audit_leaves_no_doubt():
    misses = misses_of([Stratum(40, 40, right=37, wrong=3)])
    assert (misses.low, misses.estimate, misses.high) == (3, 3, 3)


def test_audits_that_find_nothing_do_not_prove_zero():
    assert misses_of([Stratum(1000, 30, right=30)]).high == 116


@pytest.mark.parametrize("skipped", [0, 0.7])
def test_the_interval_covers_the_truth_even_if_reviewers_skip_the_wrong_writes(skipped):
    dice, covered = random.Random(0), 0
    # Each stratum has its number of writes, its audit rate and its number of wrong writes.
    groups = [(600, 0.05, 60), (150, 0.5, 30), (300, 0.1, 5)]
    for _ in range(200):
        strata = []
        for writes, rate, wrong in groups:
            drawn = [at < wrong for at in range(writes) if dice.random() < rate]
            found = sum(is_wrong and dice.random() >= skipped for is_wrong in drawn)
            strata.append(Stratum(writes, len(drawn), drawn.count(False), found))
        misses = misses_of(strata)
        covered += misses.low <= 95 <= misses.high
    assert covered >= 190
