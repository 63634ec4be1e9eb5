import pytest

from agentguard import InputError
from agentguard.analysis.options import Options


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"goals": "best"}, "goals is wrong: .*'local', 'guided' or 'named'"),
        ({"trees": -1}, "trees is wrong"),
        ({"idle": 5}, "idle is wrong"),
        ({"completion": "judge"}, "needs a language model"),
    ],
)
def test_an_option_that_cannot_be_used_is_named(given, message):
    with pytest.raises(InputError, match=message):
        Options(**given)
