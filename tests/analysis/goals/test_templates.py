from itertools import product

from agentguard.traces import Conversation
from testkit.analyses import agreement, analysed
from testkit.chats import user


def filled_in(goals, slot):
    """Every phrasing with every greeting and value, as suggested prompts give them."""
    wordings = [
        (goal, greeting + phrasing.format(value))
        for goal, phrasings in enumerate(goals)
        for phrasing, greeting, value in product(phrasings, ["", "Hi! ", "Good morning. "], slot)
    ]
    return [Conversation(f"{goal}-{at}", [user(text)]) for at, (goal, text) in enumerate(wordings)]


def test_templates_are_not_split_by_their_wording_or_their_slots(lite):
    goals = [
        ["Book a flight to {}", "I need a plane ticket to {}", "Can I fly to {} tomorrow?"],
        ["Reserve a hotel in {}", "I need a room in {}", "Find me somewhere to stay in {}"],
        ["What is the weather in {}?", "Will it rain in {}?", "Show the forecast for {}"],
        ["Rent a car in {}", "I need a hire car at {} airport", "Get me a rental vehicle in {}"],
    ]
    cities = ["Paris", "Tokyo", "Berlin", "Chicago", "Lima", "Cairo"]
    assert agreement(analysed(lite, filled_in(goals, cities))) > 0.9


def test_templates_that_differ_only_in_what_they_ask_for_stay_apart(lite):
    verbs = ["cancel", "track", "change", "return"]
    goals = [[f"{verb} my order{{}}", f"I want to {verb} my order{{}}"] for verb in verbs]
    goals += [["Reset my password{}"], ["Will it rain tomorrow{}"], ["Play some jazz{}"]]
    assert agreement(analysed(lite, filled_in(goals, ["", ", please", ". Thanks!", " now"]))) > 0.9


def test_verbs_crossed_with_things_are_not_taken_for_rewordings(lite):
    pairs = product(["create", "delete", "rename", "share"], ["project", "folder", "dashboard"])
    goals = [[f"{verb} a {thing}{{}}"] for verb, thing in pairs]
    analysis = analysed(lite, filled_in(goals, ["", ", please", ". Thanks!", " now"]))
    assert len(analysis.goals) >= 8  # By likeness alone, there is one for each thing.
