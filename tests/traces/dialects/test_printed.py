import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.traces.dialects.printed import from_python

PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("a '\"\\\n=<>{}é", max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("a '", max_size=3), inner),
    max_leaves=6,
)


@given(PLAIN)
def test_whatever_python_prints_comes_back(value):
    assert from_python(f"role='user' content={value!r} n=1")["content"] == value


def test_objects_and_enums_become_plain_values():
    printed = "[AIMessage(content='a', role=<Role.AI: 'ai'>, timer=<Timer object at 0x1>)]"
    assert from_python(printed) == [
        {"type": "AIMessage", "content": "a", "role": "ai", "timer": None}
    ]


def test_code_is_never_run(tmp_path):
    from_python(f"[open({str(tmp_path / 'made')!r}, 'w')]")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("text", ["[{'a': ", "[" * 5000, "['a\0']"])
def test_text_that_is_not_python_stays_text(text):
    assert from_python(text) == text
