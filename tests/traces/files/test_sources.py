import gzip
import io
import json
import os
import random
import threading
import zipfile

import pytest

from agentguard.traces.files import json_text, sheets
from testkit.chats import texts, user
from testkit.imports import imported, numbered


def write_file_or_pipe(path, content, is_pipe):
    if is_pipe:
        os.mkfifo(path)
        threading.Thread(target=path.write_bytes, args=[content]).start()
    else:
        path.write_bytes(content)


@pytest.mark.parametrize("is_pipe", [True, False])
def test_a_table_that_is_cut_off_keeps_its_whole_rows(lite, tmp_path, is_pipe):
    said = [f"{n} {random.Random(n).randbytes(300).hex()}" for n in range(400)]
    content = "id,role,text\n" + "".join(f"{n},user,{text}\n" for n, text in enumerate(said))
    write_file_or_pipe(tmp_path / "in", gzip.compress(content.encode())[:-200], is_pipe)
    (fault,) = lite.import_files(tmp_path / "in").faults
    kept = [text for conversation in lite.conversations() for text in texts(conversation)]
    assert ("ended before" in fault.reason, len(kept) > 350) == (True, True)
    assert kept == said[: len(kept)]


@pytest.mark.parametrize("is_pipe", [True, False])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_long_table_is_read_whole_from_a_file_or_a_pipe(lite, tmp_path, encoding, is_pipe):
    content = "id,role,text\n" + numbered("é" * 999, range(200, 0, -1))
    packed, path = gzip.compress(content.replace("\n", "\r\n").encode(encoding)), tmp_path / "in"
    write_file_or_pipe(path, packed, is_pipe)
    assert lite.import_files(path).faults == []
    assert list(map(texts, lite.conversations())) == [
        [f"{'é' * 999} {n}"] for n in range(200, 0, -1)
    ]


@pytest.mark.parametrize(
    ("content", "kept", "fault"),
    [
        ('[{"messages": [["user", "a"]]},\n', 1, ":2: the file ends inside an array"),
        (b'[{"messages": [["user", "\xe9"]]},\n{"messages": [["user", "a"]]}]', 1, ":1: the text"),
        ('{"messages": [["user", "a"]], "x": ' + "[" * 200 + "]" * 200 + "}", 0, "200 levels"),
        ("id,role,text\n1,user,a\n1,user," + "b" * 2000, 1, ":3: a row is over"),
        ('id,role,text\n1,user,a\n1,user,"b' + "\n1,user,c" * 300, 1, ":3: a row is over"),
        ("id,role,text\n1,x'; ls,a", 0, """--role 'x'"'"'; ls=user'"""),
    ],
    ids=range(6),
)
def test_what_is_cut_short_or_past_a_limit_is_named(tmp_path, monkeypatch, content, kept, fault):
    monkeypatch.setattr(sheets, "MAX_ROW", 1000)
    found, (reason,) = imported(tmp_path, content)
    assert (len(found), fault in reason) == (kept, True)


def test_a_number_too_large_for_json_is_missing(tmp_path):
    (found,), _ = imported(tmp_path, '{"messages": [["user", "a"]], "cost": 1e999}')
    assert found.extras == {"cost": None}


def test_an_array_is_streamed_and_its_faults_have_lines(tmp_path, monkeypatch):
    records = [{"id": n, "messages": [user("x" * 3000)]} for n in range(900)]
    records[600]["messages"] = 5
    text = json.dumps(records, indent=1)
    found, faults = imported(tmp_path, text)
    line = text[: text.index('"id": 600')].count("\n")
    assert (len(found), [fault.split(":")[1] for fault in faults]) == (899, [str(line)])
    found, faults = imported(tmp_path, text[: text.index('"id": 300')])
    assert (len(found), len(faults)) == (300, 1)
    monkeypatch.setattr(json_text, "MAX_RECORD", 1 << 20)
    assert "export less" in imported(tmp_path, json.dumps({"data": records}, indent=1))[1][0]


def archive(**members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as packed:
        for name, content in members.items():
            packed.writestr(name, content)
    return file.getvalue()


ONE_CHAT = json.dumps([{"messages": [user("a")]}])


@pytest.mark.parametrize("is_pipe", [True, False])
def test_an_archive_is_read_like_a_folder(lite, tmp_path, is_pipe):
    members = {"a.json": ONE_CHAT, "in/b.csv": "id,role,text\n1,user,b", "c.png": "x"}
    write_file_or_pipe(tmp_path / "in", archive(**members), is_pipe)
    assert lite.import_files(tmp_path / "in").faults == []
    assert list(map(texts, lite.conversations())) == [["a"], ["b"]]


@pytest.mark.parametrize("name", ["conversations.json", "samples/1_epoch_1.json"])
def test_a_known_archives_other_members_are_left_alone(tmp_path, name):
    found, faults = imported(tmp_path, archive(**{name: ONE_CHAT, "user.json": '{"plan": 1}'}))
    assert (len(found), faults) == (1, [])


def test_a_damaged_member_costs_no_other(tmp_path):
    content = archive(**{"a.json": ONE_CHAT.replace('"a"', '"x"'), "b.json": ONE_CHAT})
    found, (fault,) = imported(tmp_path, content.replace(b'"x"', b'"y"'))
    assert (list(map(texts, found)), fault.startswith("/a.json: Bad CRC")) == ([["a"]], True)
