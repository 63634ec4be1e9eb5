import json

import pytest

from agentguard import ReviewQueue, ToolCall
from agentguard.reviews.mentions import records_behind
from testkit.chats import calls, result, user
from testkit.dashboard import queue_step
from testkit.shop import TOOLS, refund
from testkit.stores import KEY, raw


def looked_up(tool, answer, **arguments):
    return [calls(tool, **arguments), result(json.dumps(answer))]


def records(messages, **arguments):
    found = records_behind([ToolCall(name="write", arguments=arguments)], messages)
    return [str(record) for record in found.values()]


ORDER = looked_up("get_order", {"order_id": 7, "status": "sent", "cabin": "economy"}, order_id=7)


@pytest.mark.parametrize("arguments", [{"order_id": "7"}, {"order": 7}, {"order_ids": [7]}])
def test_an_id_gets_its_record(arguments):
    assert records(ORDER, **arguments) == ["status: sent; cabin: economy"]


@pytest.mark.parametrize("arguments", [{"amount": 7}, {"user_id": 7}, {"cabin": "economy"}])
def test_a_value_that_only_looks_like_the_id_gets_none(arguments):
    assert records(ORDER, **arguments) == []


def test_a_flight_gets_the_price_of_its_own_date():
    messages = [
        message
        for date, price in (("05-01", 100), ("05-02", 900))
        for message in looked_up(
            "search_flight", [{"flight_number": "H1", "price": price}], date=date
        )
    ]
    assert records(messages, flights=[{"flight_number": "H1", "date": "05-01"}]) == ["price: 100"]


def test_a_stored_record_is_masked(lite):
    history = [user("Hi"), *looked_up("get_order", {"order_id": "A", "key": KEY}, order_id="A")]
    id = queue_step(lite, {refund(5): 0.6, refund(6): 0.4}, history, TOOLS)
    (record,) = ReviewQueue(lite).get(id).records.values()
    assert list(record.fields) == ["key"]
    assert KEY.encode() not in raw(lite)


@pytest.mark.parametrize("field", ['"\\ud800": "\\ud800"', '"deep": ' + "[" * 700 + "]" * 700])
def test_an_awkward_result_does_not_stop_the_review(lite, field):
    history = [user("Hi"), calls("get_order"), result(f'{{"order_id": "A", {field}}}')]
    id = queue_step(lite, {refund(5): 0.6, refund(6): 0.4}, history, TOOLS)
    assert ReviewQueue(lite).get(id).model_dump_json(include={"records"})
