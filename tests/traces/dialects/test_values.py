import pytest

from agentguard.traces.dialects import value_at

RECORD = {"a": {"b": [{"c": 1}, {"c": [2, 3]}, {}]}, "x.y": {"z": 4}, "text": '{"n": 5}'}


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("a.b.0.c", 1),
        ("a.b.-2.c", [2, 3]),
        ("a.b.c", [1, 2, 3]),
        ("x.y.z", 4),
        ("text.n", 5),
        ("a.b.3", None),
        ("a.missing.c", None),
    ],
)
def test_a_path_finds_its_value(path, value):
    assert value_at(RECORD, path) == value
