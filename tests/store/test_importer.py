import json

import pytest

from agentguard import InputError
from agentguard.traces import Conversation
from testkit.chats import says, texts, user
from testkit.imports import numbered, write_tables


@pytest.mark.parametrize(
    ("id", "shared_ids"),
    [
        ("71", True),
        ("7f3a", False),
        ("jo1@a.example", False),
        ("12345678-1234-4321-abcd-123456789012", False),
    ],
)
def test_a_later_file_carries_a_conversation_on(store, tmp_path, id, shared_ids):
    write_tables(tmp_path, f"{id},user,yes\n{id},bot,Sure?\n", f"{id},user,hm\n{id},user,yes\n")
    store.import_files(tmp_path, shared_ids=shared_ids)
    store.import_files(tmp_path)
    assert list(map(texts, store.conversations())) == [["yes", "Sure?", "hm", "yes"]]


@pytest.mark.parametrize("together", [True, False])
def test_files_that_each_count_from_one_stay_apart_and_copies_do_not(lite, tmp_path, together):
    earlier = "1,user,hi\n1,bot,a\n2,user,b\n"
    write_tables(tmp_path, earlier, "1,user,hi\n1,bot,x\n2,user,y\n", earlier + "2,bot,c\n")
    for path in [tmp_path] if together else sorted(tmp_path.glob("*.csv")):
        lite.import_files(path)
    lite.import_files(tmp_path)
    assert sorted(map(texts, lite.conversations())) == [["b", "c"], ["hi", "a"], ["hi", "x"], ["y"]]
    assert texts(lite.get("2")) == ["b", "c"]


@pytest.mark.parametrize("form", ["{}.0", "conv_{:04}", "2026-{}-a"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (range(600, 0, -1), range(600, 0, -1)),
        (range(30, 0, -1), range(600, 0, -1)),
        (range(1, 31), [n for n in range(2, 31) if n % 7]),
        ([1], [1]),
        (range(1001, 1031), range(1001, 1031)),
        (range(25, 31), range(1, 31)),
        (range(1, 40), [1, 2, 7, 40]),
    ],
    ids=["down", "from far above", "some left out", "one each", "from 1001", "expired", "few"],
)
def test_numbered_files_stay_apart_however_they_count(lite, tmp_path, form, first, second):
    write_tables(tmp_path, numbered("a", first, form), numbered("b", second, form))
    lite.import_files(tmp_path)
    expected = [[f"a {n}"] for n in first] + [[f"b {n}"] for n in second]
    assert list(map(texts, lite.conversations())) == expected
    assert lite.import_files(tmp_path).new_messages == 0


@pytest.mark.parametrize("id", ["1", "+15550101234", "x" * 199 + "1"], ids=len)
@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_suffix_stays_as_its_conversation_grows_and_a_delete_names_it(store, tmp_path, kind, id):
    def import_(*said):
        rows = "id,role,text\n" + "".join(f"{id},user,{text}\n" for text in said)
        chat = json.dumps({"id": id, "messages": list(map(user, said))})
        (tmp_path / "in").write_text(rows if kind == "csv" else chat)
        return store.import_files(tmp_path / "in", redact="personal").suffixed

    assert import_("hi", "a") == []
    (second,), (third,) = import_("hi", "b"), import_("hi", "c")
    assert import_("hi", "b", "more") == [second]
    with pytest.raises(InputError, match=third[-9:]):
        store.delete(id, second)
    assert store.delete(id, second, exact=True) == 2
    assert import_("hi", "c", "more") == store.ids() == [third]
    assert store.delete(id, id + third[-9:]) == 1


def test_tables_that_wait_in_one_batch_take_different_suffixes(lite, tmp_path):
    write_tables(tmp_path, *(f"1,bot,hi\n1,user,{name}\n" for name in "abc"))
    lite.import_files(tmp_path)
    assert list(map(texts, lite.conversations())) == [["hi", name] for name in "abc"]


def test_one_id_for_two_conversations_overwrites_neither(store):
    for messages in ([user("a")], [user("b")], [user("a"), says("c")], [user("b")]):
        store.add([Conversation("1", messages)])
    assert sorted(map(texts, store.conversations())) == [["a", "c"], ["b"]]


def test_numbered_files_stay_apart_from_zero_and_after_a_deletion(lite, tmp_path):
    write_tables(tmp_path, "1,user,a\n2,user,b\n", "0,user,c\n1,user,d\n2,user,e\n")
    lite.import_files(tmp_path)
    with pytest.raises(InputError, match="one by one"):
        lite.delete(["1"])
    lite.delete("1", exact=True)
    lite.import_files(tmp_path / "1.csv")
    assert sorted(map(texts, lite.conversations())) == [["b"], ["c"], ["d"], ["e"]]


@pytest.mark.parametrize("in_chat", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["0.csv", "2.csv"])
def test_a_chat_that_also_comes_as_a_table_is_not_doubled(lite, tmp_path, name, in_chat):
    messages = [{"role": "system", "content": "s"}, user("a"), says("b"), user("a")]
    rows = "".join(f"7f3a,{m['role']},{m['content']}\n" for m in messages[:3])
    (tmp_path / name).write_text("id,role,text\n" + rows)
    (tmp_path / "1.json").write_text(json.dumps({"id": "7f3a", "messages": messages[:in_chat]}))
    for _ in range(2):
        lite.import_files(tmp_path)
        assert [c.messages for c in lite.conversations()] == [messages[: max(3, in_chat)]]


def test_a_longer_copy_keeps_the_start_and_version_that_it_lacks(lite):
    lite.add([Conversation("a", [user("q")], started=5.0, version="v1")])
    lite.add([Conversation("a", [user("q"), says("a")])])
    assert (lite.get("a").started, lite.get("a").version) == (5.0, "v1")
