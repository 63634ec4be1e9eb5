import random

import pytest

from agentguard.store import search
from agentguard.store.listing import Filter, list_conversations
from agentguard.traces import Conversation
from testkit.chats import calls, echo, result, says, talk, user
from testkit.stores import KEY, raw

CHATS = {
    "late": [user("I want a Refund. " + "Please. " * 60), says("Why?"), user("It came LATE.")],
    "early": [user("Refunded already?"), says("Yes, by a human.")],
    "bank": [{"role": "system", "content": "Be kind."}, user("Meine ÜBERWEISUNG fehlt")],
    "chinese": [user("我想申请退款。订单还没到")],
    "thai": [user("ฉันต้องการคืนเงิน")],
    "Odd id/7": [user("Hi"), calls("get_order", order="#W123"), result('{"city": "Bern"}')],
}
EXPECTED = {
    "late refund": {"late"},
    "refund": {"late", "early"},
    "refund nowhere": set(),
    "überweisung": {"bank"},
    "退款": {"chinese"},
    "订单 申请退款": {"chinese"},
    "款": {"chinese"},
    "退单": set(),
    "คืนเงิน": {"thai"},
    "get_order #W123 bern": {"Odd id/7"},
    "odd id/": {"Odd id/7"},
    "kind": set(),
    'refund" OR "x': set(),
    "'\\ & !* \0 \ud800": set(),
}


def rows(store, text, by_user=False):
    return list_conversations(store.database, Filter(search.Query(text, by_user)), 0, 50)[0]


def found(store, text, by_user=False):
    return {row["id"] for row in rows(store, text, by_user)}


def add_chats(store):
    store.add(Conversation(id, messages) for id, messages in CHATS.items())


def test_every_word_must_be_somewhere_in_any_case_and_script(store):
    add_chats(store)
    assert {text: found(store, text) for text in EXPECTED} == EXPECTED


def test_a_search_can_keep_to_the_users_messages(store):
    add_chats(store)
    assert (found(store, "human"), found(store, "human", by_user=True)) == ({"early"}, set())


def test_a_result_names_the_message_that_matched(lite):
    add_chats(lite)
    (row,) = rows(lite, "came late")
    assert row["excerpt"] == {"index": 2, "role": "user", "text": "It came LATE."}


def test_words_from_separate_recorded_steps_are_found_together(store):
    guard, history = echo(store=store), []
    for words in ("alpha", "alpha beta", "alpha beta gamma"):
        history.append(user(words.split()[-1]))
        history.append(guard.decide(history, conversation_id="c").action.to_message())
        guard.flush()
        assert found(store, words) == {"c"}


def test_a_conversation_with_more_words_than_the_index_takes_is_still_stored(store):
    store.add([Conversation("c", [user("needle"), says(" ".join(map(str, range(200_000))))])])
    assert found(store, "needle") == {"c"}


def test_masked_text_is_not_indexed(lite):
    lite.add([Conversation("c", [user(f"{KEY} from zebulon@example.com")])], redact="personal")
    assert found(lite, "from") == {"c"}
    assert b"zebulon" not in raw(lite)
    assert b"ab3ab3" not in raw(lite)


def test_a_masked_id_is_found_by_the_original(lite):
    lite.add([Conversation("jo@example.com", [user("Hi")])], redact="personal")
    assert found(lite, "jo@example.com") == set(lite.ids())


def test_a_deleted_conversation_is_not_found(store):
    talk(guard := echo(store=store), "forgetme", 2, "gone")
    guard.flush()
    assert found(store, "forgetme") == {"gone"}
    store.delete("gone")
    with store.database.transaction() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM search_terms").scalar() == 0


@pytest.mark.parametrize("seed", range(3))
def test_no_deleted_word_is_left_in_the_file(lite, seed):
    rng, words = random.Random(seed), {}
    for number in range(80):
        id = str(rng.randrange(12))
        words.setdefault(id, []).append(f"{number}x{rng.getrandbits(64):x}")
        lite.add([Conversation(id, list(map(user, words[id])))])
        if rng.random() < 0.15:
            lite.delete(id)
            # The index stores only the part of a word that differs from the word before it.
            assert [word for word in words.pop(id) if word[-10:].encode() in raw(lite)] == []
