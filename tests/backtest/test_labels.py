import pytest

from agentguard import InputError
from agentguard.backtest import CallKey, read_labels


@pytest.mark.parametrize(
    "text",
    [
        "Conversation ID;Message;Call;Label\nc;3;1;wrong\nc;3;;right\n",
        '{"id": "c", "message": 3, "call": 1, "correct": false}\n'
        '{"id": "c", "message": 3, "correct": true}\n',
    ],
)
def test_labels_are_read_from_csv_and_json(tmp_path, text):
    (tmp_path / "labels").write_text(text)
    assert read_labels(tmp_path / "labels") == {CallKey("c", 3, 1): False, CallKey("c", 3): True}


@pytest.mark.parametrize(
    ("row", "problem"),
    [("c,1,no", "opposite label"), ("c,-1,no", "not a position"), ("c,2,maybe", "neither true")],
)
def test_a_bad_row_is_an_error_that_names_its_line(tmp_path, row, problem):
    (tmp_path / "labels.csv").write_text(f"conversation,message,correct\nc,1,yes\n{row}\n")
    with pytest.raises(InputError, match=f"labels.csv:3.*{problem}"):
        read_labels(tmp_path / "labels.csv")
