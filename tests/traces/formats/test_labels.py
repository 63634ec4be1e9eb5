import pytest

from agentguard import InputError
from agentguard.traces import Conversation
from agentguard.traces.formats.labels import read_outcomes
from testkit.chats import user


def test_outcomes_that_disagree_are_refused(tmp_path):
    (tmp_path / "o.csv").write_text("id,success\na,yes\na,yes\na,no\n")
    with pytest.raises(InputError, match=r"o.csv:4: 'a' is listed as both"):
        read_outcomes(tmp_path / "o.csv")


def test_an_outcome_given_as_text_is_read_and_a_missing_one_is_refused(lite):
    lite.add([Conversation("a", [user("q")])])
    lite.set_outcomes({"a": "false"})
    with pytest.raises(InputError, match="neither true nor false"):
        lite.set_outcomes({"a": float("nan")})
    assert lite.outcomes() == {"a": False}


@pytest.mark.parametrize("total", ["Total,", "TOTAL,1", "Grand Total:,50%"])
def test_a_last_row_of_totals_is_no_outcome(tmp_path, total):
    (tmp_path / "o.csv").write_text(f"id,success\na,1\nb,0\n{total}\n")
    assert read_outcomes(tmp_path / "o.csv") == {"a": True, "b": False}


def test_a_missing_column_is_named_beside_those_found(tmp_path):
    (tmp_path / "o.csv").write_text("id,rating\na,1\n")
    with pytest.raises(InputError, match="no column is named success, among id, rating"):
        read_outcomes(tmp_path / "o.csv")
