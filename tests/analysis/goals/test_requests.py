import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard.analysis.goals.phrases import actions, runs
from agentguard.analysis.goals.requests import request_of
from testkit.chats import calls, says, user


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("Hi! I'm Mia Kim. Cancel order #W1234. Thanks!", "Cancel order."),
        ("Refund invoice INV-455", "Refund invoice"),
        ("Book a flight to New York", "Book a flight to"),
        ("My user id is mia_kim_4397, mia@example.com", ""),
        ("Does Apple Pay work?", "Does Apple Pay work?"),
        ('I see "card declined"', 'I see "card declined"'),
        ("Ich möchte mein Passwort ändern. Danke!", "Ich möchte mein Passwort ändern."),
        ("我想修改密码。好的\uff0c谢谢。", "我想修改密码。"),
        ("Hello, I need some help please", ""),
    ],
)
def test_a_request_loses_values_and_pleasantries(said, kept):
    assert request_of([user(said)]).text == kept


def test_the_answer_to_a_question_about_a_name_is_no_request():
    assert request_of([user("Hi"), says("May I have your name?"), user("John")]).text == ""


def test_a_name_that_a_tool_got_is_left_out_in_any_letter_case():
    request = request_of([user("invite kofi today"), calls("invite", to="kofi.m@example.com")])
    assert (request.text, request.tools) == ("invite today", ("invite", "invite(to)"))


def test_a_name_with_a_small_number_is_no_id():
    assert "COVID" in request_of([user("Book a COVID-19 test")]).text


def test_a_hand_off_is_no_part_of_a_request():
    assert request_of([user("I was charged twice"), calls("transfer_to_human")]).tools == ()


def test_a_search_query_is_not_taken_for_a_value():
    messages = [user("reset password"), calls("search", query="reset password")]
    assert request_of(messages).text == "reset password"


def test_tools_tell_the_goal_when_the_user_does_not():
    assert request_of([user("Yes"), calls("shop.cancelOrder")]).text == "cancel order"


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["why", "is", "does", "i", "to", "my", "a", ","]) | st.text()))
def test_any_text_gives_a_short_request_and_short_phrases(parts):
    text = request_of([user(" ".join(parts))]).text
    assert len(text) <= 600
    assert all(0 < len(phrase) < 80 for phrase in actions(text) | runs(text))
