"""Text that must not pass as an ordinary reply: unread calls, and thoughts that were cut off."""

import pytest

from agentguard import Action, Guard
from agentguard.models import Capabilities, Draw, Sample
from testkit.shop import ASK, TOOLS


class Repeating:
    name, capabilities = "repeating", Capabilities(remote=False)

    def __init__(self, text, **fields):
        self.text, self.fields = text, fields

    def sample(self, request):
        return Draw([Sample(self.text, **self.fields) for _ in range(request.n)])


def decide(text, parsed_by_provider=False, **fields):
    action = Action(text=text) if parsed_by_provider else None
    return Guard(Repeating(text, action=action, **fields), k=3).decide(ASK, TOOLS)


@pytest.mark.parametrize("parsed_by_provider", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        'Sure:\n```json\n{"name": "refund", "arguments": {"order": "A"}}\n```',
        '{"action": "refund", "action_input": {"order": "A"}}',
        "I will do it.\nrefund(order='A', amount=5)",
        '```python\nrefund("A", 5)\n```',
        'refund\n{"order": "A"}',
        '<|channel|>commentary to=functions.refund <|message|>{"order": "A"}',
        "<tool_call>refund<arg_key>order</arg_key><arg_value>A</arg_value></tool_call>",
        '<invoke name="refund"><parameter name="order">A</parameter></invoke>',
        "<|tool_call_start|>[refund(order=A)]<|tool_call_end|>",
    ],
)
def test_text_that_looks_like_an_unread_call_is_held(text, parsed_by_provider):
    assert decide(text, parsed_by_provider).escalate


@pytest.mark.parametrize(
    "text",
    [
        "Your refund (order: A) is done.",
        "refund: 5 dollars",
        'I used refund(order="A") for that.',
        '{"action": "refund", "order": "A"}',
        'Its definition:\n{"name": "refund", "parameters": {"type": "object"}}',
        "In your own code:\n```python\nlookup(key=3)\n```",
        "Hermes models write a <tool_call> tag.",
    ],
)
def test_a_reply_that_only_mentions_a_tool_passes(text):
    assert not decide(text, parsed_by_provider=True).escalate


def test_a_thought_that_was_cut_off_is_held_and_says_so():
    decision = decide("<think>The user wants a refund, so", finished=False)
    assert decision.escalate
    assert "cut off" in decision.reason


def test_a_call_inside_a_thought_that_never_closes_is_held():
    assert decide('<think>So: <tool_call>{"name": "refund", "arguments": {}}</tool_call>').escalate


def test_an_answer_that_was_cut_off_goes_ahead_and_says_so():
    decision = decide("Your refund is", finished=False)
    assert not decision.escalate
    assert "cut off" in decision.reason
