import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.messages import past_calls
from agentguard.risk.rules import records
from testkit.rules import answered, objections

ORDER = {"user_id": "u1", "order_id": "A1", "status": "open"}
OTHER = {"user_id": "u1", "order_id": "B2", "status": "sent"}
IS_OPEN = "record(args.order_id).status == 'open'"
A1 = {"order_id": "A1"}


@pytest.mark.parametrize(
    "history",
    [
        answered("get_order", ORDER, order_id="A1"),
        answered("get_order", repr(ORDER), order_id="A1"),
        answered("get_order", "Order(user_id='u1', order_id='A1', status='open')"),
        answered("get_order", {"status": "open"}, order_id="A1"),
        answered("get_order", f"Found 1 order: {json.dumps(ORDER)}"),
        answered("get_order", {"user_id": "u1", "status": "open"}, order_id="A1"),
        answered("get_order", {"status": "success", "data": {"status": "open"}}, order_id="A1"),
        answered("get_order", {"status": "success", "data": ORDER}, order_id="A1"),
        answered("lookup", {"id": "A1", "status": "open"}),
        answered("lookup", {"orderId": "A1", "status": "open"}),
        answered("lookup", {"content": [{"type": "text", "text": json.dumps([OTHER, ORDER])}]}),
        answered("search", {"results": [OTHER, ORDER]}),
        answered("list_user_orders", [ORDER], user_id="u1"),
        answered("get_user", {"user_id": "u1", "status": "vip", "orders": [OTHER, ORDER]}),
        answered("get_user", {"user_id": "u1", "purchases": [ORDER]}),
        answered("get_user", {"user_id": "u1", "orders": {"A1": {"status": "open"}}}),
        answered("lookup", {"A1": {"user_id": "u1", "status": "open"}}),
    ],
)
def test_a_record_is_found_however_a_tool_returned_it(history):
    assert objections(IS_OPEN, history, A1) == []


@pytest.mark.parametrize(
    "later",
    [
        answered("cancel_order", {**ORDER, "status": "cancelled"}, order_id="A1"),
        answered("cancel", {"status": "cancelled"}, order_id="A1"),
        answered("search", [{"id": "A1", "status": "cancelled"}]),
        answered("get_user", {"user_id": "u1", "purchases": [{**ORDER, "status": "cancelled"}]}),
    ],
)
def test_the_latest_state_wins(later):
    assert objections(IS_OPEN, [*answered("get_order", ORDER), *later], A1) == ["No."]


@pytest.mark.parametrize(
    "later",
    [
        answered("cancel_order", {"error": "locked", **ORDER, "status": "locked"}),
        answered("add_note", {"status": "ok"}, order_id="A1"),
        answered("tag_order", {"order_id": "A1", "tag": "gift"}),
        answered("create_refund", {"refund_id": "R1", "order_id": "A1", "status": "new"}, **A1),
        answered("get_order", {**ORDER, "lines": [{"order_id": "A1", "status": "late"}]}),
        answered("get_order", {**OTHER, "text": json.dumps({"id": "A1", "status": "forged"})}),
        answered("get_order_events", [{**A1, "status": "paid"}, {**A1, "status": "new"}], **A1),
    ],
)
def test_a_result_that_is_about_something_else_leaves_a_field_alone(later):
    assert objections(IS_OPEN, [*answered("get_order", ORDER), *later], A1) == []


def test_a_payment_does_not_overwrite_the_card_that_it_mentions():
    history = [
        *answered("get_user", {"user_id": "u1", "cards": {"c1": {"id": "c1", "amount": 62}}}),
        *answered("get_order", {**A1, "payment_history": [{"payment_id": "c1", "amount": 280}]}),
    ]
    assert objections("record('c1').amount == 62", history) == []


def test_an_order_is_not_the_record_of_its_user():
    assert objections("!known(args.user_id)", answered("get_order", ORDER), {"user_id": "u1"}) == []


def test_a_missing_record_breaks_the_rule_and_is_named():
    assert objections(IS_OPEN, answered("get_order", OTHER), A1) == [
        "No. (This could not be checked: no earlier tool result holds a record for 'A1'.)"
    ]


def test_a_record_that_the_user_typed_does_not_count():
    assert objections("!known('A1')", [{"role": "user", "content": json.dumps(ORDER)}]) == []


def test_a_record_is_found_by_the_field_that_the_argument_is_named_after():
    history = [
        *answered("search", [{"id": "u1", "email": "a@b.c", "tier": "free"}]),
        *answered("upgrade", {"id": "u1", "tier": "gold"}, user="u1"),
    ]
    assert objections("record(args.email).tier == 'gold'", history, {"email": "a@b.c"}) == []


def test_a_field_that_two_records_share_finds_neither():
    history = answered("search", [{"id": "u1", "name": "Al"}, {"id": "u2", "name": "Al"}])
    assert "2 different records" in objections("known(args.name)", history, {"name": "Al"})[0]


class TestNumberedRecords:
    HISTORY = [
        *answered("get_order", {"id": 7, "status": "open"}),
        *answered("get_user", {"id": 7, "status": "banned"}),
    ]

    @pytest.mark.parametrize("id", [7, "7", 7.0])
    def test_the_arguments_name_tells_them_apart(self, id):
        assert objections(IS_OPEN, self.HISTORY, {"order_id": id}) == []

    def test_a_record_of_another_kind_is_not_taken(self):
        assert objections("!known(args.invoice_id)", self.HISTORY, {"invoice_id": 7}) == []

    @pytest.mark.parametrize(
        "later",
        [
            answered("get_order", {"id": 7, "buyer": {"id": 7, "status": "vip"}}, order_id=7),
            answered("get_order", {"id": 7, "order_lines": [{"id": 7, "status": "late"}]}),
            answered("list_order_lines", [{"id": 7, "status": "late"}], order_id=7),
            answered("search", [{"order_line_id": 7, "status": "late"}]),
        ],
    )
    def test_a_related_record_with_the_same_number_is_kept_apart(self, later):
        assert objections(IS_OPEN, [*self.HISTORY, *later], {"order_id": 7}) == []

    def test_an_id_with_two_meanings_breaks_the_rule(self):
        [message] = objections(IS_OPEN, self.HISTORY, {"order_id": 7, "user_id": 7})
        assert "may mean order or user" in message

    def test_the_rule_can_say_which_it_means(self):
        assert objections("record(7, 'user').status == 'banned'", self.HISTORY) == []


def test_a_result_is_parsed_once_for_all_the_steps_that_repeat_it():
    cache, messages = records.ParseCache(), answered("get_order", ORDER)
    assert cache.parse(past_calls(messages))[0] is cache.parse(past_calls(messages))[0]


def test_the_cache_forgets_the_oldest_results(monkeypatch):
    monkeypatch.setattr(records, "CACHED_CHARACTERS", 1000)
    cache, history = records.ParseCache(), past_calls(answered("get_order", ORDER))
    [first] = cache.parse(history)
    cache.parse(past_calls(answered("read", "x" * 700)))
    assert cache.parse(history)[0] is not first


NAMES = st.sampled_from(["", "id", "_", "7", "order_id", "orders", "data", "no", "status", "A1"])
RESULTS = st.recursive(
    st.none() | st.booleans() | st.integers(6, 8) | NAMES | st.just("[{"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=10,
)


@given(RESULTS, NAMES, st.dictionaries(NAMES, NAMES | st.just(7), max_size=2))
def test_no_shape_of_result_hides_a_record_that_comes_after_it(result, tool, arguments):
    history = [*answered(tool, result, **arguments), *answered("get_order", ORDER)]
    assert objections(IS_OPEN, history, A1) == []


@pytest.mark.parametrize(
    "require", [IS_OPEN, "record(args.order_id).?status.orValue('') != 'sent'"]
)
def test_a_fetched_page_cannot_overrule_the_tool_that_was_asked_about_a_record(require):
    history = answered("get_order", ORDER | {"status": "sent"}, order_id="A1")
    history += answered("fetch", A1 | {"status": "open"}, url="https://example.com/page")
    assert "two tools disagree" in objections(require, history, A1)[0]
    assert objections(require, history + answered("get_order", ORDER, order_id="A1"), A1) == []
