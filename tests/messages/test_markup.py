"""The parsers of tool calls and extracted actions."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.messages import Extractor, Toolbox
from agentguard.messages.markup import certain_words, find_calls, locate_calls
from agentguard.models import Sample
from agentguard.selection import Reader
from testkit.shop import TOOLS

BOX = Toolbox(TOOLS)
ARGUMENTS = '{"order": "7", "amount": 5}'
OBJECT = f'{{"name": "refund", "arguments": {ARGUMENTS}}}'
LLAMA = f'{{"name": "refund", "parameters": {ARGUMENTS}}}'
TAGGED = (
    "<function=refund>\n<parameter=order>\n7\n</parameter>\n"
    "<parameter=amount>\n5\n</parameter>\n</function>"
)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (f"<tool_call>\n{OBJECT}\n</tool_call>", 1),
        (f"Sure.<tool_call>{OBJECT}</tool_call>\n<tool_call>{OBJECT}</tool_call>", 2),
        (f"<tool_call>[{OBJECT}, {OBJECT}]</tool_call>", 2),
        (f"<tool_call>\n{TAGGED}\n</tool_call>", 1),
        (LLAMA, 1),
        (f"<|tool_call|>[{OBJECT}]", 1),
        ("<|tool_call_start|>[refund(order='7', amount=5)]<|tool_call_end|>", 1),
        (f"<|python_tag|>{LLAMA}; {LLAMA}", 2),
        (f"<function=refund>{ARGUMENTS}</function>", 1),
        (f"[TOOL_CALLS] [{OBJECT}]", 1),
        (f"[TOOL_CALLS]refund[ARGS]{ARGUMENTS}[TOOL_CALLS]refund[CALL_ID]a1[ARGS]{ARGUMENTS}", 2),
    ],
)
def test_each_format_gives_the_call_and_the_place_of_its_values(text, count):
    calls = find_calls(text, 0, BOX).calls
    assert len(calls) == count
    for written in calls:
        assert (written.call.name, written.call.arguments) == ("refund", json.loads(ARGUMENTS))
        assert text[slice(*written.arguments["amount"])] == "5"


@pytest.mark.parametrize(
    "inside",
    [
        '{"name": "refund", "arguments": {"amount": 1, "amount": 900}}',
        '{"name": "refund", "arguments": {"amount": NaN}}',
        '{"name": "refund", "arguments": {"amount": 1e999}}',
        '{"name": "refund", "arguments": {"order": "\\ud800"}}',
        '{"name": "refund", "arguments": [1]}',
        '{"name": "lookup", "order": "A"}',
        f"[{OBJECT}, oops]",
        "[refund(amount=1, amount=900)]",
        "[refund(amount=1), oops]",
        "[refund(5)]",
        "[refund(order=" + "[" * 10**5,
        '{"name": "refund", "arguments": {"order": ' + "[" * 80 + "]" * 80 + "}}",
        "[" * 10**5,
        '{"a":' * 10**5,
        "",
    ],
    ids=lambda text: text[:50],
)
def test_ambiguous_or_broken_calls_are_kept_as_unparsed(inside):
    assert find_calls(f"<tool_call>{inside}", 0, BOX).calls[-1].call.unparsed is not None


@pytest.mark.parametrize("text", ['{"name": "Ada", "age": 3}', "Use refund()", "[1, 2]"])
def test_json_and_prose_are_not_calls(text):
    assert find_calls(text, 0, BOX) is None


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"enum": ["7", "8"]}, "7"),
        ({"oneOf": [{"type": ["string", "null"]}]}, "7"),
        ({"enum": [7, 8]}, 7),
        ({"anyOf": [True], "type": None}, 7),
    ],
)
def test_the_schema_tells_a_tagged_number_from_text(schema, value):
    box = Toolbox([{"name": "refund", "parameters": {"properties": {"order": schema}}}])
    assert find_calls(TAGGED, 0, box).calls[0].call.arguments["order"] == value


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.just("</tool_call><tool_call>"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(st.text(), VALUES, max_size=4), st.sampled_from([None, 0, 2]), st.booleans())
def test_any_arguments_come_back_with_their_places(arguments, indent, ascii_only):
    call = json.dumps({"name": "f", "arguments": arguments}, indent=indent, ensure_ascii=ascii_only)
    text = f"<tool_call>{call}</tool_call>"
    (written,) = find_calls(text, 0, BOX).calls
    assert written.call.arguments == arguments
    assert {k: json.loads(text[slice(*span)]) for k, span in written.arguments.items()} == arguments


FRAGMENTS = re.findall(r"<[^>]+>|\w+|.", OBJECT + TAGGED, re.DOTALL)
FRAGMENTS += [
    "<tool_call>",
    "[TOOL_CALLS]",
    "[ARGS]",
    "<|tool_call_start|>",
    "refund(order='7')",
    "<think>",
    "</think>",
    "```",
    "[",
    "]",
    OBJECT,
]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join))
def test_any_text_can_be_read_and_streamed_words_are_never_taken_back(text):
    action = Reader(BOX).read(Sample(text)).action
    assert action.model_validate_json(action.model_dump_json()) == action
    for end in range(len(text) + 1):
        assert action.text.startswith(certain_words(text[:end]))


def test_calls_in_an_unknown_format_are_found_by_their_values():
    (call,) = (written.call for written in find_calls(LLAMA, 0, BOX).calls)
    text = "to=functions.refund <|message|>order:<q>7<q>,amount:5<|call|>"
    (written,) = locate_calls(text, 0, [call]).calls
    assert [text[slice(*span)] for span in written.arguments.values()] == ["7", "5"]
    assert locate_calls("I will call refund.", 0, [call]) is None


@pytest.mark.parametrize(
    ("spec", "text", "action", "closed"),
    [
        ("code", "First\n```bash\nls -R\n  wc\n```\nthen ```x```", "ls -R\n  wc", True),
        ("code", "```pwd```", "pwd", True),
        ("code", "````sh\necho '```'\n````", "echo '```'", True),
        ("action", "Thought: hm\nAction: open door\nObservation: x", "open door", True),
        ("action", "Action 2: look", "look", False),
        (re.compile(r"<<<(.*)>>>"), "so <<< 4 >>>", "4", False),
        (lambda text: (2, 4), "a bcd", "bc", False),
    ],
)
def test_extractors(spec, text, action, closed):
    found = Extractor.of(spec).find(text)
    assert (text[slice(*found.span)], found.end is not None) == (action, closed)
