import json
import random

import pytest

from agentguard import Guard, ReviewQueue, ScriptedModel
from agentguard.models import Prompt
from agentguard.reviews.client import ReviewClient
from agentguard.traces import Masker
from testkit.chats import says, user
from testkit.stores import raw

VISA = "4111111111111111"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Use 4111 1111 1111 1111.", "Use [card]."),
        (f"Use {VISA}, please", "Use [card], please"),
        (f"卡号{VISA}谢谢", "卡号[card]谢谢"),
        ("3782-822463-10005", "[card]"),
        ("5555 5555 5555 4444 12/26 737", "[card] 12/26 [security code]"),
        ("card number: 4111 1111 1111 1112", "card number: [card]"),
        ("CVV 737, and the PIN is 9041.", "CVV [security code], and the PIN is [pin]."),
        (
            "The security code on the back is 1234",
            "The security code on the back is [security code]",
        ),
        ("Change my PIN to 904177", "Change my PIN to [pin]"),
        ('{"cvc": 737, "cardPin": "9041"}', '{"cvc": "[security code]", "cardPin": "[pin]"}'),
        ("I am 078-05-1120", "I am [ssn]"),
        ("SSN: 078051120", "SSN: [ssn]"),
        ("It is QQ 12 34 56 C", "It is [national id]"),
        ("passport no. X1234567 expires", "passport no. [national id] expires"),
        ("Aadhaar 2345 6789 0123 ok", "Aadhaar [national id] ok"),
        ("DNI: 12345678Z", "DNI: [national id]"),
    ],
)
def test_private_numbers_are_masked_by_default(text, masked):
    assert Masker().text(text) == Masker().text(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        f"order {VISA}",
        f"My tracking number is {VISA}",
        f'{{"orderId": "{VISA}"}}',
        "Use 4111111111111112",
        "112-1234567-1234567 and #W2378156, paid by credit_card_9513926",
        "part 123-45-6789, speakers CSC654",
        "at 1700000000000004 or 0.4111111111111111",
        "shipping 12345, spin 1000, GPIO pin 13, the card ending in 4242",
        "call 555-010-1234 on 2026-01-02",
        "My passport expires 2031-01-02",
    ],
)
def test_other_numbers_are_kept(text):
    assert Masker().text(text) == text


def test_a_fields_name_says_what_its_number_is():
    private = {"cvv": 737, "new_pin": "0417", "ssn": 780511201, "cardNumber": int(VISA)}
    kept = {"order_id": int(VISA), "item_ids": [VISA], "amount": 737, "pin": True, "zip": "90417"}
    assert list(Masker().value(private).values()) == ["[security code]", "[pin]", "[ssn]", "[card]"]
    assert Masker().value(kept) == kept


def test_no_long_id_is_taken_for_a_card():
    rng = random.Random(0)
    ids = [str(rng.randrange(10**15, 10**16)) for _ in range(500)]
    records = json.dumps([{"order_id": id} for id in ids])
    assert Masker().text(records) == records
    assert list(map(Masker().id, ids)) == ids


@pytest.mark.parametrize(
    ("question", "stored"),
    [("What is the CVV?", "It's [security code]"), ("How many would you like?", "It's 737")],
)
def test_a_question_says_what_its_answer_is(question, stored):
    assert Masker().messages([says(question), user("It's 737")])[1] == user(stored)


def test_an_encoded_image_is_left_whole():
    url = f"data:image/png;base64,AAAA/{VISA}/pin1234/token=="
    assert Masker().text(url) == Masker("personal").text(url) == url


def test_a_reviewer_approves_the_real_numbers_and_then_none_is_kept(lite):
    arguments = {"card": "4111 1111 1111 1111", "cvv": "737", "pin": "90417"}
    model = ScriptedModel({ScriptedModel.call("pay", **arguments, n=n): 0.5 for n in (1, 2)})
    guard, asked = Guard(model, store=lite, seed=0), [user("My SSN is 078-05-1120")]
    decision = guard.decide(asked, [{"name": "pay"}], conversation_id="c")
    client, queue = ReviewClient(lite), ReviewQueue(lite)
    client.submit(decision, Prompt.checked(asked, [{"name": "pay"}]), "request", 60)
    shown = queue.decide(decision.id, "approve", reviewer="support").decision.action
    assert shown == decision.action
    assert arguments.items() <= shown.tool_calls[0].arguments.items()
    assert client.collect(decision).type == "approve"
    assert guard.flush()
    lite.database.forget_deleted()
    assert [n for n in (b"4111 1111", b'"737', b'"90417', b"078-05") if n in raw(lite)] == []
