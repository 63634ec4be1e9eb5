import time

import pytest

from agentguard.store.cache import Cache
from agentguard.traces import Conversation
from testkit.chats import user
from testkit.cli import in_process


@pytest.fixture(autouse=True)
def filled(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    Cache(None).put([("a", "ann", b"1"), ("b", "bob", b"2")])


@pytest.mark.parametrize(("days", "kept"), [(29, {"a", "b"}), (31, set())])
def test_the_users_cache_lasts_for_thirty_days(monkeypatch, days, kept):
    later = time.time() + days * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert set(Cache(None).get("ab")) == kept


def test_deleting_a_conversation_reaches_the_users_cache(lite):
    lite.add([Conversation("ann", [user("Hello")])])
    in_process("delete", "ann", "--store", lite.location)
    assert set(Cache(None).get("ab")) == {"b"}
