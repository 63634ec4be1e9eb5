import pytest

from agentguard.pages.text import prose, spelled_out


@pytest.mark.parametrize(
    ("text", "direction"), [("iPhone لا يعمل", "rtl"), ("مرحبا means hello there", "ltr")]
)
def test_a_line_runs_the_way_of_most_of_its_words(text, direction):
    assert f'dir="{direction}"' in prose(text)


@pytest.mark.parametrize(
    ("text", "is_spelled_out"), [("שלום\u200f", False), ("שלום\u202e", True), ("10\u200f 5", True)]
)
def test_only_an_ordinary_direction_mark_is_left_unspelled(text, is_spelled_out):
    assert ("\\u20" in spelled_out(prose(text))) is is_spelled_out


@pytest.mark.parametrize("text", ["<b>", "שלום <b>"])
def test_markup_stays_text(text):
    assert "<b>" not in prose(text)
