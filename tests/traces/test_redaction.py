import pytest

from agentguard import Guard, InputError, ReviewQueue, ScriptedModel
from agentguard.traces import Masker
from testkit.chats import user
from testkit.shop import TOOLS, refund
from testkit.stores import KEY, raw


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"use {KEY}.", "use [secret]."),
        (f'{{"log": "a\\n{KEY}"}}', '{"log": "a\\n[secret]"}'),
        ("Authorization: Bearer abc123def456", "Authorization: Bearer [secret]"),
        ("postgres://me:p@ss@db/x", "postgres://me:[secret]@db/x"),
        ('{"password": "two words", "a": 1}', '{"password": "[secret]", "a": 1}'),
        ("DB_PASSWORD=x7; ls", "DB_PASSWORD=[secret]; ls"),
        ("my password is hunter2", "my password is [secret]"),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY----- ok", "[secret] ok"),
        (
            "**Password:** hunter2 and SLACK_TOKEN=abc",
            "**Password:** [secret] and SLACK_TOKEN=[secret]",
        ),
        (
            'password  = "x y"; pwd=z; token: a1b2',
            'password  = "[secret]"; pwd=[secret]; token: [secret]',
        ),
        ("password: swordfish\nCookie: id=4; b=5", "password: [secret]\nCookie: [secret]"),
        ("Reset your password: click the link. Your passcode is 6 digits.", None),
        ("http://localhost:8080?to=a@b.example", None),
        ("my password is wrong", None),
        ("a task-force of the bearer company, max_tokens: 50", None),
        ("mail jo@example.com", None),
    ],
)
def test_credentials_are_masked_by_default(text, masked):
    assert Masker().text(text) == Masker().text(masked or text) == (masked or text)


def test_personal_data_is_masked_on_request():
    text = "jo.b+x@mail.example.org, +44 20 7946 0958, (555) 010-1234, "
    text += "4111 1111 1111 1111 12/26, 12 Elm Street, Apt 3, "
    text += "DE89 3704 0044 0532 0130 00, 192.0.2.7; order 4111111111111112 of 2026-01-02 for 12.50"
    assert Masker("personal").text(text) == (
        "[email], [phone], [phone], [card] 12/26, [address], [iban], [ip]; "
        "order 4111111111111112 of 2026-01-02 for 12.50"
    )
    with pytest.raises(InputError, match="redact is"):
        Masker("personnel")


def test_masking_covers_messages_candidates_and_trees_but_not_the_action(lite):
    script = {
        refund(5, note="jo.bloggs@example.com"): 0.6,
        refund(5, note="jo.bloggs@example.org"): 0.4,
    }
    guard = Guard(
        ScriptedModel(script), store=lite, redact="personal", audit_rate=1, policy="greedy"
    )
    decision = guard.decide(
        [user(f"I am jo.bloggs@example.com, {KEY}")], TOOLS, conversation_id="jo.bloggs@example.com"
    )
    guard.flush()
    lite.set_outcomes({"jo.bloggs@example.com": True})
    assert len(ReviewQueue(lite).of_conversation("jo.bloggs@example.com")) == 1
    assert decision.action.tool_calls[0].arguments["note"] == "jo.bloggs@example.com"
    assert b"[email]" in raw(lite)
    assert b"bloggs" not in raw(lite)
    assert KEY.encode() not in raw(lite)
    assert lite.delete("jo.bloggs@example.com") == 1
