import pytest

from agentguard.pages.axes import axis_top


@pytest.mark.parametrize(("peak", "top"), [(0, 2), (3, 4), (10, 10), (33, 40), (801, 1000)])
def test_the_axis_of_a_count_ends_at_a_round_even_number(peak, top):
    assert axis_top(peak, True) == top


@pytest.mark.parametrize(("peak", "top"), [(0, 0.01), (0.033, 0.04), (0.9, 1), (1, 1)])
def test_the_axis_of_a_share_ends_at_one_or_before(peak, top):
    assert axis_top(peak, False) == pytest.approx(top)
