import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard import InputError
from agentguard.cases import CaseFile
from testkit.shop import ASK, TOOLS

ACTION = [{"name": "refund", "arguments": {"order": "A", "amount": 5}}]
CASE = {"id": "a", "right": [ACTION], "baseline": "held", "tools": "shop", "messages": ASK}
FILE = {"version": 1, "cases": [CASE], "tools": {"shop": TOOLS}}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def with_case(**changes):
    return json.dumps(FILE | {"cases": [CASE | changes]})


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("cases") / "cases.json"


@settings(max_examples=30)
@given(text=st.text(min_size=1), value=VALUES)
def test_what_is_saved_is_read_back(path, text, value):
    case = CASE | {"note": text, "context": {text: value}, "instructions": text}
    file = CaseFile.model_validate(FILE | {"cases": [case], "instructions": {text: text}})
    file.save(path)
    assert CaseFile.load(path) == file


@settings(max_examples=60)
@given(field=st.sampled_from([*CASE, "time", "instructions"]), value=VALUES)
def test_any_value_is_read_or_refused_clearly(path, field, value):
    path.write_text(with_case(**{field: value}))
    try:
        CaseFile.load(path)
    except InputError as error:
        message = str(error)
        assert "cases[0]" in message or "case '" in message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved_is_read(path, encoding):
    path.write_text(json.dumps(FILE, indent=1), encoding, newline="\r\n")
    assert CaseFile.load(path) == CaseFile.model_validate(FILE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"version": 1,}', "line 2"),
        ("", "it is empty"),
        (with_case(context={"limit": float("nan")}), "NaN is not a number"),
        ("[]", "not a file of cases"),
        ('{"version": 2}', "newer agentguard"),
        ('{"version": 1, "cases": [], "cases": []}', "repeated key"),
        (with_case(rigth=[]), r"cases\[0\].rigth is malformed"),
        (with_case(right=[[]]), r"cases\[0\].right\[0\] is malformed"),
        (with_case(tools="other"), "no entry 'other'"),
        (with_case(wrong=[ACTION]), "as right and as wrong"),
        (with_case(messages=[{"content": "Hello."}]), "case 'a'"),
        (json.dumps(FILE | {"cases": [CASE, CASE]}), "same id"),
    ],
)
def test_a_fault_is_named(path, text, message):
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        CaseFile.load(path)
