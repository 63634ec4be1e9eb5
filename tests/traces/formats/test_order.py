import random

import pytest

from testkit.chats import outline, texts
from testkit.imports import imported


def table(day, times, newest_first):
    rows = [f"s,{('user', 'bot')[n % 2]},{n},{day} {time}" for n, time in enumerate(times.split())]
    return "\n".join(["session,role,text,time", *(rows[::-1] if newest_first else rows)])


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize(
    ("day", "times"),
    [
        ("2026-10-25", "01:50 02:59 02:01 02:40 03:05"),
        ("2026-11-01", "00:58 01:58 01:02 01:03 02:30"),
        ("2026-04-05", "02:58 02:59 02:00 02:01"),
    ],
    ids=["Berlin", "New York", "Sydney"],
)
def test_the_hour_that_repeats_when_clocks_go_back_keeps_its_order(
    tmp_path, day, times, newest_first
):
    (found,), _ = imported(tmp_path, table(day, times, newest_first))
    assert texts(found) == [str(n) for n in range(len(times.split()))]


def test_one_exchange_across_the_change_is_not_taken_for_newest_first(tmp_path):
    (found,), _ = imported(tmp_path, table("2026-10-25", "02:59 02:01", False))
    assert texts(found) == ["0", "1"]


def test_on_any_other_night_rows_are_sorted_by_time(tmp_path):
    (found,), _ = imported(tmp_path, table("2026-10-18", "01:50 02:59 02:01", False))
    assert texts(found) == ["0", "2", "1"]


@pytest.mark.parametrize("seed", range(4))
def test_reply_links_join_and_order_rows_that_have_no_conversation_id(tmp_path, seed):
    rows = ["1,True,a,", "2,False,b,1.0", "3,True,c,2.0", "8,True,x,7", "9,False,y,8"]
    random.Random(seed).shuffle(rows)
    found, _ = imported(tmp_path, "\n".join(["tweet_id,inbound,text,in_reply_to", *rows]))
    read = {c.id: (texts(c), outline(c.messages)) for c in found}
    assert read == {"1": (["a", "b", "c"], "u a u"), "7": (["x", "y"], "u a")}


def test_replies_that_form_a_ring_are_kept(tmp_path):
    found, _ = imported(tmp_path, "id,parent_id,role,text\n1,2,user,a\n2,1,bot,b\n")
    assert list(map(texts, found)) == [["a", "b"]]
