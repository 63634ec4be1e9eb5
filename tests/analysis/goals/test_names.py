from collections import Counter

import numpy as np
import pytest

from agentguard.analysis.goals.embeddings import ENGLISH, Embedder
from agentguard.analysis.goals.names import Group, first_free, names_for
from agentguard.analysis.goals.phrases import actions, runs, tool_action
from agentguard.analysis.goals.topics import topics_of


@pytest.mark.parametrize(
    ("said", "action"),
    [
        ("I'd like to cancel my reservation for tomorrow", "cancel a reservation"),
        ("How do I change my address?", "change an address"),
        ("Why was my card declined?", "ask why a card was declined"),
        ("Where is my order?", "find an order"),
        ("How long does a transfer take?", "ask how long a transfer takes"),
        ("My parcel hasn't arrived", "report that a parcel hasn't arrived"),
        ("I need a ride", "get a ride"),
    ],
)
def test_a_request_gives_a_short_action(said, action):
    assert action in actions(said)


def test_a_tools_name_gives_an_action():
    names = ["ride_book", "crm.deleteCustomer", "weather"]
    assert list(map(tool_action, names)) == ["book a ride", "delete a customer", None]


@pytest.mark.parametrize(
    ("said", "word"),
    [("मेरा पासवर्ड बदलें", "पासवर्ड"), ("أُريدُ إعادةَ الطلب", "إعادةَ"), ("我想修改密码", "密码")],
)
def test_words_stay_whole_in_any_script(said, word):
    assert word in runs(said)


def test_no_possible_name_has_a_persons_name():
    requests = ["Forward the email from kofi", "Please forward an email from kofi"]
    embed = Embedder(ENGLISH)
    group = Group(requests, embed(requests[:1])[0], {})
    (names,) = names_for([group], [0], Counter(kofi=2), embed)
    assert names[0].startswith("Forward")
    assert "kofi" not in "".join(names)


def test_a_name_that_is_taken_gives_way_to_the_next_and_then_to_a_number():
    taken = {"refund"}
    chosen = [first_free(["Refund", "Get a refund"], taken) for _ in range(2)]
    assert chosen == ["Get a refund", "Refund (2)"]


def test_many_goals_are_put_under_topics_that_are_named_for_what_they_share():
    things = ["card", "flight", "parcel", "invoice", "room"]
    names = [f"{verb} a {thing}" for thing in things for verb in ("Get", "Change", "Cancel")]
    centres = np.repeat(np.eye(5, dtype=np.float32), 3, axis=0)
    groups = [Group([name], centre, {}) for name, centre in zip(names, centres, strict=True)]
    assert topics_of(groups, names) == [thing.title() for thing in things for _ in range(3)]
