import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

from agentguard.analysis.failures.outcome_model import Evidence, learn_outcomes

COUNT, KNOWN = 400, np.arange(200)


def learned(first_score, groups, failed, known=KNOWN):
    """Learn from conversations that resemble each other only within their group."""
    alike = sparse.csr_matrix(np.eye(groups.max() + 1)[groups])
    evidence = Evidence(first_score, np.zeros((COUNT, 1)), alike, alike, alike, alike)
    return learn_outcomes(evidence, known, failed[known])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_what_recurs_is_learned(rng):
    groups = np.arange(COUNT) % 10
    first_score, failed = rng.normal(size=COUNT), groups < 4
    probabilities = learned(first_score, groups, failed).probabilities
    assert roc_auc_score(failed[200:], probabilities[200:]) > 0.95


def test_what_holds_only_for_the_labelled_customers_leaves_the_order_alone(rng):
    groups = np.arange(COUNT) // 10  # No group has both labelled and unlabelled conversations.
    bad_luck = rng.normal(size=40)[groups]
    first_score = rng.normal(size=COUNT)
    model = learned(first_score, groups, first_score + 2 * bad_luck > 0)
    assert np.array_equal(model.probabilities.argsort(), first_score.argsort())


def test_outcomes_that_contradict_the_first_score_by_chance_never_reverse_it(rng):
    first_score, failed = rng.normal(size=COUNT), np.arange(COUNT) % 2 == 0
    first_score[failed] -= 0.1
    model = learned(first_score, np.arange(COUNT), failed, np.arange(24))
    assert model is None or np.corrcoef(model.probabilities, first_score)[0, 1] > 0


def test_a_few_outcomes_teach_nothing(rng):
    groups = np.arange(COUNT) % 2
    assert learned(rng.normal(size=COUNT), groups, groups == 0, np.arange(18)) is None
