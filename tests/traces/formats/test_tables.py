import gzip

import pytest

from agentguard import InputError
from agentguard.traces.conversation import iso
from testkit.chats import says, texts, user
from testkit.imports import as_csv, as_lines, imported

ROWS = [
    ["conversation_id", "role", "text", "time"],
    ["1", "assistant", 'Yes; "really",\ntwice', "2026-03-14 10:00:05"],
    ["1", "user", "Größe?", "2026-03-14 10:00:00"],
    ["2", "Customer", "yes", "2026-03-14 11:00:00"],
    ["2", "Customer", "yes", "2026-03-14 11:00:00"],
]


def table(separator=",", rows=ROWS):
    return "".join(separator.join('"' + c.replace('"', '""') + '"' for c in r) + "\n" for r in rows)


@pytest.mark.parametrize(
    "content",
    [
        table(),
        "\ufeff" + table().replace("\n", "\r\n"),
        table(";"),
        "sep=;\n" + table(";"),
        table("\t").encode("utf-16"),
        gzip.compress(table().encode()),
        "Support chats, March\n,,,\n" + table().replace('00"\n', '00"\n\n,,,\n'),
        table().replace("conversation_id", "Conversation ID").replace("role", "ROLE"),
        table().replace("2026-03-14", "14.03.2026"),
        table().replace("2026-03-14", "3/14/2026"),
        table().replace("2026-03-14", "March 14, 2026"),
    ],
    ids=range(11),
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    found, faults = imported(tmp_path, content)
    assert (list(map(texts, found)), faults) == (
        [["Größe?", 'Yes; "really",\ntwice'], ["yes", "yes"]],
        [],
    )
    assert found[0].to_json()["started"] == "2026-03-14T10:00:00Z"


def test_an_ambiguous_date_is_settled_by_a_later_row_or_an_option(tmp_path):
    vague = table().replace("2026-03-14", "02/03/2026")
    found, (fault,) = imported(tmp_path, vague)
    assert not found
    assert "--day-first" in fault
    for content, options in ((vague, {"day_first": True}), (vague + "3,user,hi,25/03/2026\n", {})):
        assert (
            imported(tmp_path, content, **options)[0][0]
            .to_json()["started"]
            .startswith("2026-03-02")
        )


def test_unusual_columns_roles_and_encodings_can_be_named(tmp_path):
    content = "Vorgang;Wer;Inhalt\n7;Kunde;Grüße\n7;bot;Hallo\n".encode("cp1252")
    columns = {"id": "Vorgang", "role": "wer", "text": "Inhalt"}
    assert "--column" in imported(tmp_path, content)[1][0]
    assert "--encoding" in imported(tmp_path, content, columns=columns)[1][0]
    assert "--role" in imported(tmp_path, content, columns=columns, encoding="cp1252")[1][0]
    found, _ = imported(
        tmp_path, content, columns=columns, encoding="cp1252", roles={"kunde": "user"}
    )
    assert texts(found[0]) == ["Grüße", "Hallo"]


@pytest.mark.parametrize("id", ["NULL", "N/A", "nan", "\\N", "1.23457E+15", "1,23E+15"])
def test_rows_whose_ids_are_lost_do_not_become_one_conversation(tmp_path, id):
    found, faults = imported(tmp_path, f"id;role;text\n{id};user;a\n{id};user;b\n1;user;c\n")
    assert (list(map(texts, found)), [" id" in fault for fault in faults]) == ([["c"]], [True] * 2)


@pytest.mark.parametrize("rows", ["2c 2d 1a 1b", "2d 2c 1b 1a"])
def test_conversations_listed_newest_first_keep_their_order_within(tmp_path, rows):
    lines = [f"{n},{'user' if t in 'ac' else 'bot'},{t},2026-01-0{n}" for n, t in rows.split()]
    found, _ = imported(tmp_path, "\n".join(["id,role,text,time", *lines]))
    assert list(map(texts, found)) == [["a", "b"], ["c", "d"]]


def test_rows_that_disagree_on_the_order_of_dates_settle_nothing(tmp_path):
    content = "id,role,text,time\n1,user,a,13/01/2026\n2,user,b,01/14/2026\n"
    assert [iso(c.started)[:10] for c in imported(tmp_path, content)[0]] == [
        "2026-01-13",
        "2026-01-14",
    ]
    assert "--day-first" in imported(tmp_path, content + "3,user,c,01/02/2026\n")[1][0]


def test_a_mistaken_role_or_column_is_named(tmp_path):
    with pytest.raises(InputError, match="'person' is no role"):
        imported(tmp_path, table(), roles={"Kunde": "person"})
    assert "the column 'Wann'" in imported(tmp_path, table(), columns={"time": "Wann"})[1][0]


MESSAGE_IDS = "id,user_id,role,text\n1,u,user,a\n2,u,bot,b\n3,v,user,c\n4,v,bot,d\n"


def test_an_id_that_numbers_the_rows_is_not_taken_for_the_conversations(tmp_path):
    found, (fault,) = imported(tmp_path, MESSAGE_IDS)
    assert (found, "--column id=user_id" in fault) == ([], True)


@pytest.mark.parametrize(
    ("column", "expected"), [("user_id", ["ab", "cd"]), ("", ["abcd"]), ("id", list("abcd"))]
)
def test_the_user_can_say_what_groups_numbered_rows(tmp_path, column, expected):
    found, _ = imported(tmp_path, MESSAGE_IDS, columns={"id": column})
    assert ["".join(texts(conversation)) for conversation in found] == expected


@pytest.mark.parametrize("content", ["id,role,text\n1,user,a\n2,bot,b", "Role;Text\nuser;a\nbot;b"])
def test_a_table_with_nothing_to_group_by_is_one_conversation(tmp_path, content):
    assert list(map(texts, imported(tmp_path, content)[0])) == [["a", "b"]]


def test_messages_beside_an_unknown_column_are_not_merged(tmp_path):
    found, (fault,) = imported(tmp_path, "Fall,role,text\n1,user,a\n2,user,b\n")
    assert (found, "--column id=Fall" in fault) == ([], True)


def test_a_cell_can_hold_a_transcript(tmp_path):
    transcript = "Customer: My lamp broke.\nNote: it was new.\nAgent: Sorry."
    (found,), _ = imported(tmp_path, as_csv([{"ticket": "7", "Transcript": transcript}]))
    assert found.messages == [user("My lamp broke.\nNote: it was new."), says("Sorry.")]


def test_an_instruction_and_its_input_are_one_request(tmp_path):
    rows = [{"instruction": "Add.", "input": given, "output": "3"} for given in ("1, 2", "")]
    found, _ = imported(tmp_path, as_lines(rows))
    assert list(map(texts, found)) == [["Add.\n\n1, 2", "3"], ["Add.", "3"]]


def test_a_row_of_totals_is_no_message(tmp_path):
    found, faults = imported(tmp_path, "id,role,text,tokens\n1,user,a,5\nTotal,,,5\n")
    assert (list(map(texts, found)), faults) == ([["a"]], [])


def test_rows_with_a_history_column_make_one_conversation(tmp_path):
    rows = [
        {"history": [], "prompt": "a", "response": "b"},
        {"history": [["a", "b"]], "prompt": "c", "response": "d"},
    ]
    assert list(map(texts, imported(tmp_path, as_lines(rows))[0])) == [list("abcd")]
