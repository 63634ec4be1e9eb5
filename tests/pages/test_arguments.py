import pytest

from agentguard import ToolCall
from agentguard.pages.arguments import arguments_of, marked


@pytest.mark.parametrize(
    ("own", "other", "differs"),
    [({"a": 1, "b": 2}, {"b": 2, "a": 1}, False), (["x"], "x", True), (["x"], ["x", "y"], True)],
)
def test_an_argument_differs_if_its_meaning_does(own, other, differs):
    call, rival = (ToolCall(name="t", arguments={"v": value}) for value in (own, other))
    assert arguments_of(call, {}, [rival])[0].differs is differs


def test_only_the_changed_word_is_marked_and_markup_stays_text():
    assert marked("<b> pay 19.50", ["<b> pay 19.05"]) == "&lt;b&gt; pay <mark>19.50</mark>"
