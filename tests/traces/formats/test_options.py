import json
import shlex

import pytest

from testkit.chats import otlp, says, span, texts, user
from testkit.imports import as_csv, as_lines, imported, report_of

TURNS = [
    {"who": {"kind": "user"}, "said": "Is it open?"},
    {"who": {"kind": "bot"}, "said": "It is."},
]
SAID = ["Is it open?", "It is."]
RUN = {"id": "r", "run_type": "llm", "end_time": 1, "inputs": {"a": SAID[0], "b": "x"}}
RUN |= {"outputs": SAID[1], "tags": {"case": "k"}}


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (
            json.dumps({"meta": {"case": "k"}, "log": {"turns": TURNS}}),
            {"id": "meta.case", "messages": "log.turns", "role": "who.kind", "text": "said"},
        ),
        (
            as_lines({"meta": {"case": "k"}} | turn for turn in TURNS),
            {"id": "meta.case", "role": "who.kind", "text": "said"},
        ),
        (
            as_csv([{"case": "k", "event": {"in": SAID[0], "out": [{"text": SAID[1]}]}}]),
            {"id": "case", "request": "event.in", "reply": "event.out.0.text"},
        ),
        (json.dumps(RUN), {"id": "tags.case", "request": "inputs.a"}),
        (
            json.dumps(otlp(span(1, 1, 0, [user(SAID[0])], says(SAID[1]), **{"app.case": "k"}))),
            {"id": "app.case"},
        ),
    ],
    ids=["chat", "message rows", "JSON in a cell", "runs", "spans"],
)
def test_a_column_can_be_a_path_in_any_format(tmp_path, content, columns):
    found, faults = imported(tmp_path, content, columns=columns)
    assert ([(c.id, texts(c)) for c in found], faults) == ([("k", SAID)], [])


@pytest.mark.parametrize("wrap", [list, lambda chat: otlp(span(1, 1, 0, chat[:1], chat[1]))])
def test_a_role_can_be_named_in_any_format(tmp_path, wrap):
    chat = [{"role": "Kunde", "content": "a"}, {"role": "system", "content": "b"}]
    roles = {"kunde": "user", "system": "assistant"}
    (found,), _ = imported(tmp_path, json.dumps(wrap(chat)), roles=roles)
    assert found.messages == [user("a"), says("b")]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"log": {"turns": TURNS}}),
        json.dumps({"in": SAID[0], "out": SAID[1]}),
        as_csv([{"Frage": SAID[0], "Antwort": SAID[1]}]),
    ],
    ids=["chat", "pair", "table"],
)
def test_the_options_that_an_error_suggests_read_the_file(tmp_path, content):
    _, (fault,) = imported(tmp_path, content)
    suggested = shlex.split(fault.partition("as in ")[2])[1::2]
    found, faults = imported(tmp_path, content, columns=dict(o.split("=") for o in suggested))
    assert (list(map(texts, found)), faults) == ([SAID], [])


def test_an_error_lists_the_keys_that_were_found(tmp_path):
    assert "the keys price, sku." in imported(tmp_path, '{"price": 1, "sku": 2}')[1][0]


def test_a_record_with_two_conversations_is_not_guessed_at(tmp_path):
    _, (fault,) = imported(tmp_path, json.dumps({"chosen": [user("a")], "rejected": [user("b")]}))
    assert "--column messages=chosen" in fault


def test_a_column_that_matches_nothing_is_reported(tmp_path):
    report = report_of(tmp_path, json.dumps([user("a")]), columns={"id": "csae"})
    assert "no record has the field 'csae'" in report.warnings[0]


def test_a_named_column_is_found_though_its_first_cell_is_empty(tmp_path):
    table = as_csv([{"n": 1, "Log": ""}, {"n": 2, "Log": [user("a")]}])
    found, (fault,) = imported(tmp_path, table, columns={"messages": "Log"})
    assert (list(map(texts, found)), fault.startswith(":2: `Log` must be")) == ([["a"]], True)
