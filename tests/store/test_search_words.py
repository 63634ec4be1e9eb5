import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.store.search_words import searched_text, words_in
from testkit.chats import result


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("ÜBERWEISUNG", "überweisung"),
        ("Straße", "STRASSE"),
        ("cafe\u0301", "Café"),
        ("İPTAL", "iptal"),
        ("ДОСТАВКА", "доставка"),
        ("ΛΟΓΟΣ", "λόγος"),
        ("طَلَب", "طلب"),
        ("re\xadfund", "refund"),
        ("\uff21\uff11", "a1"),
    ],
)
def test_spellings_of_one_word_are_the_same_word(one, other):
    assert words_in(one) == words_in(other) != set()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("get_order(#W12)", {"get", "order", "w12"}),
        ("पैसे वापस", {"पैसे", "वापस"}),
        ("iPhone退款。", {"iphone", "退", "款", "退款"}),
        ("\ud800 \0 😀", set()),
    ],
)
def test_text_is_split_into_words(text, words):
    assert words_in(text) == words


@given(st.text())
def test_no_word_has_a_character_that_a_query_treats_specially(text):
    assert all(c.isalnum() or not c.isascii() for word in words_in(text) for c in word)


def test_escapes_in_a_result_are_read():
    assert words_in(searched_text(result('{"a": "Z\\u00fcrich\\nBern"}'))) == {
        "a",
        "zurich",
        "bern",
    }
