import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard.analysis.failures.symptoms import calls_made, symptoms_in
from agentguard.analysis.failures.trails import Trails
from agentguard.traces import Conversation
from testkit.chats import calls, result, says, user
from testkit.rules import answered


def symptoms(*messages):
    return symptoms_in(messages, calls_made(messages))


def kinds(*messages):
    return [symptom.kind for symptom in symptoms(user("Help with order W-1234."), *messages)]


@pytest.mark.parametrize(
    ("error", "pattern"),
    [
        ("Error: order #W17 not found.", "Error: order … not found."),
        ("Error: no user ann@example.com", "Error: no user …"),
        ("Error: Paris isn't served", "Error: … isn't served"),
        ("Board not valid. Choose from: 'A', 'B'", "Board not valid. Choose from: …"),
        ('{"error": "card 4242 declined"}', "error: card … declined"),
        ("Traceback (most recent call last):\n  File x\nKeyError: 'b'", "KeyError: …"),
    ],
)
def test_an_error_loses_its_values(error, pattern):
    (symptom,) = symptoms(user("Go."), *answered("pay", error, city="Paris"))
    assert symptom[:4] == ("tool_error", 1, "pay", pattern)


def test_a_result_that_is_marked_as_an_error_is_one_in_any_language():
    assert kinds(calls("pay"), result("Karte abgelehnt") | {"is_error": True}) == ["tool_error"]


@pytest.mark.parametrize(
    "text", ["Done.", "", '{"error": null, "id": 7}', "Not run: a reviewer rejected it."]
)
def test_other_results_are_no_errors(text):
    assert kinds(*answered("pay", text)) == []


def test_an_error_that_the_agent_overcomes_counts_less():
    failed = answered("pay", "Error: no", amount=1)
    (lasting,), (overcome,) = symptoms(*failed), symptoms(*failed, *answered("pay", "ok"))
    assert overcome.strength < lasting.strength


@pytest.mark.parametrize("nothing", ["[]", '{"item": null, "total": 0}', "No events found."])
def test_a_look_up_that_finds_nothing(nothing):
    assert kinds(*answered("search_events", nothing)) == ["empty_result"]


def test_a_loop_needs_the_same_result():
    waiting, shipped = answered("get_status", "waiting"), answered("get_status", "shipped")
    assert (kinds(*waiting, *waiting), kinds(*waiting, *shipped)) == (["loop"], [])


def test_a_reply_loop_needs_three_in_a_row():
    turn = says("Sorry, please say that again."), user("Refund!")
    assert (kinds(*turn * 3), kinds(*turn * 2, says("Ah."), *turn)) == (["reply_loop"], [])


@pytest.mark.parametrize(
    ("arguments", "details"),
    [
        ({"order_id": "#w-1234"}, []),
        ({"order_id": "W-9999"}, ["a value for order_id"]),
        ({"to": ["raj@example.com"]}, ["an email address at example.com"]),
        ({"date": "2026-01-01"}, []),
    ],
)
def test_a_value_that_nobody_gave(arguments, details):
    echoed = answered("send", arguments, **arguments)
    assert [s.detail for s in symptoms(user("Order W-1234."), *echoed)] == details


@pytest.mark.parametrize(
    ("before", "reply", "is_false"),
    [
        ([], "I have cancelled your order.", True),
        (answered("get_order", "ok"), "Your order has been cancelled.", True),
        (answered("cancel", "Error: too late"), "It has been successfully cancelled.", True),
        (answered("cancel", "ok"), "I have cancelled your order.", False),
        ([], "Once it has been cancelled, you get an email.", False),
        ([], "Your order has not been cancelled.", False),
    ],
)
def test_success_that_is_claimed_with_no_write(before, reply, is_false):
    assert ("false_success" in kinds(*before, says(reply))) == is_false


TEXT = st.text(st.characters(), max_size=30) | st.just("Error: \ud800 \0")
MESSAGE = st.one_of(
    st.builds(user, TEXT),
    st.builds(says, TEXT),
    st.builds(result, TEXT),
    st.builds(calls, TEXT, order_id=st.recursive(TEXT, st.lists, max_leaves=3)),
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(MESSAGE, max_size=6))
def test_every_symptom_points_at_a_message(messages):
    (trail,) = Trails.of([Conversation("1", messages)], for_learning=True).each
    assert all(0 <= symptom.message < len(messages) for symptom in trail.symptoms)
