import json

import pytest

from agentguard.traces.conversation import iso
from agentguard.traces.formats.labels import read_outcomes
from testkit.chats import says, texts, user
from testkit.imports import imported


@pytest.mark.parametrize(("value", "read"), [("2026-03-14", "2026-03-14T00:00:00Z"), (12.5, None)])
def test_a_chats_time_is_not_taken_from_a_duration(lite, tmp_path, value, read):
    (tmp_path / "a.jsonl").write_text(json.dumps({"time": value, "messages": [user("hi")]}))
    lite.import_files(tmp_path / "a.jsonl")
    (started,) = (conversation.started for conversation in lite.conversations())
    assert (started and iso(started)) == read


def test_a_whole_number_is_one_id_with_or_without_its_point(tmp_path):
    for content in ("id,role,text\n7.0,user,a\n", json.dumps({"id": 7.0, "messages": [user("a")]})):
        assert [found.id for found in imported(tmp_path, content)[0]] == ["7"]
    (tmp_path / "outcomes.csv").write_text("id,success\n7.0,1.0\n")
    assert read_outcomes(tmp_path / "outcomes.csv") == {"7": True}


@pytest.mark.parametrize("name", ["conversations", "messages"])
def test_a_document_that_lists_chats_is_not_one_chat(tmp_path, name):
    chats = [{"id": id, "messages": [user(id)]} for id in "ab"]
    found, faults = imported(tmp_path, json.dumps({name: chats}))
    assert ([(c.id, texts(c)) for c in found], faults) == ([("a", ["a"]), ("b", ["b"])], [])


def test_messages_of_several_conversations_are_not_one_chat(tmp_path):
    rows = [user(id) | {"conversation_id": id} for id in "ab"]
    for content in (rows, {"messages": rows}):
        found, faults = imported(tmp_path, json.dumps(content))
        assert ([(c.id, texts(c)) for c in found], faults) == ([("a", ["a"]), ("b", ["b"])], [])


@pytest.mark.parametrize("turn", [{"question": "a", "answer": "b"}, ["a", "b"]])
def test_a_chat_can_list_pairs_of_a_request_and_its_reply(tmp_path, turn):
    (found,), _ = imported(tmp_path, json.dumps({"conversation": [turn]}))
    assert found.messages == [user("a"), says("b")]


def test_a_message_whose_speaker_is_unknown_is_not_given_to_the_user(tmp_path):
    found, (fault,) = imported(tmp_path, json.dumps({"messages": [{"by": "Jo", "text": "a"}]}))
    assert (found, "its keys: by, text" in fault) == ([], True)


def test_a_rasa_tracker_gives_only_what_was_said(tmp_path):
    events = [{"event": "action"}, {"event": "user", "text": "a"}, {"event": "bot", "text": "b"}]
    (found,), _ = imported(tmp_path, json.dumps({"sender_id": "s", "events": events}))
    assert (found.id, found.messages) == ("s", [user("a"), says("b")])
