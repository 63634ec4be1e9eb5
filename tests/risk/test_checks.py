import pytest

from agentguard import Action, ToolCall
from agentguard.messages.history import GUARD_NOTE
from agentguard.risk.checks import unknown_identifiers

REFUND = Action(tool_calls=[ToolCall(name="refund", arguments={"order": "A71"})])
ASK = {"role": "user", "content": "Refund my order."}


@pytest.mark.parametrize(
    ("looked_up", "result", "is_unknown"),
    [
        ("A71", "Error: no such order A71", True),
        ("A71", '{"order": "A71", "total": 5}', False),
        ("A17", "Error: no such order A17. Did you mean A71?", False),
    ],
)
def test_an_error_that_echoes_an_identifier_does_not_vouch_for_it(looked_up, result, is_unknown):
    call = ToolCall(name="lookup", arguments={"order": looked_up}, id="1")
    answer = {"role": "tool", "tool_call_id": "1", "content": result}
    history = [ASK, Action(tool_calls=[call]).to_message(), answer]
    assert bool(unknown_identifiers(history, REFUND)) == is_unknown


def test_the_guards_own_note_does_not_vouch_for_an_identifier():
    note = {"role": "user", "content": f"{GUARD_NOTE} The order 'A71' appears nowhere."}
    assert unknown_identifiers([ASK, note], REFUND)
