import pytest

from testkit.analyses import analysed
from testkit.chats import support_logs


@pytest.mark.slow
def test_each_goal_gets_the_size_of_a_response_tree(lite, smol):
    analysis = analysed(lite, support_logs(3), model=smol, trees=1)
    assert all(goal.leaf_count >= 1 for goal in analysis.goals)
