"""Reading JSON and Python literals."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.messages.literals import read_literal

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(VALUES, st.sampled_from([repr, ascii, json.dumps]))
def test_any_value_is_read_back_from_either_language(value, write):
    text = write(value)
    assert read_literal(f"{text}, more", 0) == (value, len(text))


def test_a_quote_token_encloses_text_as_it_is():
    assert read_literal('{a:<q>x\\n"<q>}', 0, "<q>")[0] == {"a": 'x\\n"'}


@pytest.mark.parametrize("text", ["", "'open", "[1 2]", "[1,", "{'a': 1, 'a': 2}", "{[]: 1}", "x"])
def test_broken_or_ambiguous_values_are_rejected(text):
    with pytest.raises(ValueError, match=r"value|comma|key"):
        read_literal(text, 0)
