import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard import Action, ToolCall
from agentguard.messages import Toolbox
from agentguard.risk.facts import FactFinder
from agentguard.risk.signals import Case, Signal
from testkit.chats import calls, result, says, user
from testkit.orders import TOOLS, evidence_of

ORDERS = [
    {"order_id": "W1", "status": "pending", "total": 20, "item": "lamp", "due": "2024-05-01"},
    {"order_id": "W2", "status": "delivered", "total": 90, "item": "rug", "due": "2024-05-20"},
    {"order_id": "W3", "status": "pending", "total": 50, "item": "desk", "due": "2024-05-09"},
]
LISTED = [user("Cancel the lamp."), calls("get_order"), result(json.dumps(ORDERS))]
NOW = datetime(2024, 5, 15, tzinfo=UTC).timestamp()


def cancel(**arguments):
    return Action(tool_calls=[ToolCall(name="cancel_order", arguments=arguments)])


def facts(messages, **arguments):
    action = cancel(**arguments)
    return FactFinder(Case(messages, Toolbox(TOOLS), action, [0], now=NOW)).facts(
        *action.tool_calls
    )


@pytest.mark.parametrize(
    ("messages", "source"),
    [
        ([user("Cancel W12.")], "user"),
        ([user("Cancel it."), says("Is it W12?")], "assistant"),
        ([user("Cancel it."), calls("get_order"), result("It is w12")], "tool"),
        ([user("Cancel W123.")], ""),
    ],
)
def test_a_value_is_traced_to_whoever_gave_it(messages, source):
    assert f"cancel_order:.order_id from {source}" in facts(messages, order_id="W12")


@pytest.mark.parametrize(
    "fact",
    [
        ">.status unlike its siblings",
        ">.total highest",
        ">.due highest",
        ">.item a sibling is closer to what the user said",
        "> first False, last False",
    ],
)
def test_a_record_is_compared_with_its_siblings(fact):
    fact = f"cancel_order:.order_id{fact}"
    assert fact in facts(LISTED, order_id="W2") - facts(LISTED, order_id="W1")


def test_records_that_were_read_one_by_one_are_siblings():
    messages = [user("Cancel one.")]
    for order in ORDERS:
        messages += [calls("get_order", order_id=order["order_id"]), result(json.dumps(order))]
    assert "cancel_order:.order_id>.total lowest" in facts(messages, order_id="W1")


def test_a_date_is_placed_before_or_after_the_time_of_the_step():
    ahead = "date 1 days ahead"
    assert ahead in facts(LISTED, on="2024-05-16 09:00") - facts(LISTED, on="2024-05-15 09:00")


def test_an_id_that_fits_two_kinds_of_record_refers_to_neither():
    messages = [user("Go."), calls("get_user"), result('{"user_id": 7}')]
    messages += [calls("get_order"), result('{"order_id": 7}')]
    assert not [fact for fact in facts(messages, id=7) if ">" in fact]


def test_a_secret_cannot_be_worked_out_from_the_evidence():
    def stored(pin):
        messages = [user(f"My pin is {pin}."), calls("get_order")]
        messages += [result(json.dumps({"order_id": "W1", "pin": pin}))]
        return evidence_of(messages, cancel(order_id="W1", pin=pin))[0].model_dump_json()

    assert len({stored(str(pin)) for pin in range(1000, 1500)}) == 16


def test_no_text_from_the_conversation_is_kept():
    messages = [user("Hello."), calls("mail jo@example.com"), result("sent")]
    action = Action(tool_calls=[ToolCall(name="pay jo@example.com", arguments={"jo": "jo"})])
    signal = Signal(name="judge", value=0.4, message="Jo did not ask.")
    assert "jo" not in evidence_of(messages, action, [signal])[0].model_dump_json().lower()


def test_each_write_gets_its_own_signals_and_those_of_the_whole_action():
    names = ["cancel_order", "get_order", "add_note"]
    action = Action(tool_calls=[ToolCall(name=name) for name in names])
    signals = [
        Signal(name="confidence", value=0.8, message=""),
        Signal(name="judge", value=0.3, message="", call=2),
        Signal(name="wording", value=None, message=""),
    ]
    assert [(e.tool, e.numbers) for e in evidence_of(LISTED, action, signals)] == [
        ("cancel_order", {"confidence": 0.8}),
        ("add_note", {"confidence": 0.8, "judge": 0.3}),
    ]


def test_a_failed_look_up_does_not_count_but_a_failed_write_does():
    messages = [user("Go."), calls("get_order"), result("Error: not found")]
    messages += [calls("add_note"), result("Error: not found")]
    [evidence] = evidence_of(messages, cancel())
    assert (evidence.lookups, evidence.earlier_writes) == ([], 1)


def test_the_evidence_stays_small_whatever_the_size_of_the_step():
    orders = [{"order_id": f"W{n}", **{f"field_{c}": n for c in "abcdefghij"}} for n in range(500)]
    messages = [user("word " * 5000), calls("get_order"), result(json.dumps(orders))]
    action = cancel(**{f"order_{'x' * n}": f"W{n}" for n in range(200)})
    assert len(evidence_of(messages, action)[0].model_dump_json()) < 3500


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["W1", "2024-13-45"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["id", "order_id", "W1", ""]), inner, max_size=3)
    ),
    max_leaves=10,
)


@settings(max_examples=40)
@given(JSON, JSON, st.sampled_from(["", "W1", "\ud800 1.5"]))
def test_the_order_of_arguments_does_not_matter_for_any_data(value, returned, said):
    messages = [user(said), calls("get_order"), result(json.dumps(returned))]
    one, other = cancel(order_id="W1", value=value), cancel(value=value, order_id="W1")
    assert evidence_of(messages, one) == evidence_of(messages, other)
