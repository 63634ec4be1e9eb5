import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from agentguard.risk.rules.values import parse_result, plain


class Status(Enum):
    OPEN = "open"


@dataclass
class Line:
    sku: str


class Order(BaseModel):
    id: int
    note: str
    lines: list[Line]


ORDER = Order(id=1, note="a b=<c>", lines=[Line("x")])
texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=8)
data = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.parametrize("write", [json.dumps, repr])
@given(record=st.dictionaries(texts, data, max_size=3))
def test_data_is_read_back_as_it_was_written(write, record):
    assert parse_result(write(record)) == record


@pytest.mark.parametrize("write", [str, repr])
def test_a_pydantic_model_is_read_as_its_fields(write):
    assert parse_result(write(ORDER)) == {"id": 1, "note": "a b=<c>", "lines": [{"sku": "x"}]}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Decimal("2.50"), 2.5),
        (Status.OPEN, "open"),
        (date(2024, 5, 1), "2024-05-01"),
        (datetime(2024, 5, 1, 9), "2024-05-01T09:00:00"),
        (datetime(2024, 5, 1, tzinfo=UTC), "2024-05-01T00:00:00+00:00"),
        (datetime(2024, 5, 1, tzinfo=timezone(timedelta(hours=-5))), "2024-05-01T00:00:00-05:00"),
        (datetime(2024, 5, 1, tzinfo=ZoneInfo("Asia/Tokyo")), "2024-05-01T00:00:00+09:00"),
        (UUID(int=0), str(UUID(int=0))),
        (object(), None),
    ],
)
def test_common_objects_in_a_repr_are_read(value, expected):
    assert parse_result(repr({"v": value})) == {"v": expected}


@pytest.mark.parametrize("text", ['{"a": 1}\n{"a": 2}', '```json\n[{"a": 1}, {"a": 2}]\n```'])
def test_json_lines_and_fenced_json_are_read(text):
    assert parse_result(text) == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize("text", ["", "done", "2024-05-01", "{'a': 1 + x}", "[" * 5000])
def test_other_text_stays_text(text):
    assert parse_result(text) == text


def test_code_in_a_result_is_not_run(tmp_path):
    parse_result(f"[open({str(tmp_path / 'made')!r}, 'w')]")
    assert not (tmp_path / "made").exists()


def test_a_value_that_contains_itself_is_an_error():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="nested too deeply"):
        plain(loop)
