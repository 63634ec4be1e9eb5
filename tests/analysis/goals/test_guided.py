import re

import pytest

from agentguard import ModelError, ScriptedModel
from agentguard.analysis import analyze
from agentguard.analysis.goals.guided import stated_goal
from testkit.analyses import analysed, knowing
from testkit.chats import support_logs


def test_a_model_alone_names_the_goals(lite):
    assert analysed(lite, support_logs(10), model=ScriptedModel(knowing)).goal_method == "named"


@pytest.mark.parametrize("method", ["guided", "named"])
def test_a_model_guides_the_goals_and_a_failed_run_resumes(lite, method):
    said, budget = [], iter(range(2))
    flaky = ScriptedModel(
        lambda prompt: knowing(prompt) if next(budget, None) is not None else 1 / 0
    )
    with pytest.raises(ModelError, match="run it again"):
        analysed(lite, support_logs(12), model=flaky, goals=method)
    model = ScriptedModel(knowing)
    analysis = analyze(lite, model=model, goals=method, stability=4, announce=said.append)
    assert {goal.name for goal in analysis.goals} == {
        f"Help with a {g}" for g in ("refund", "parcel", "password")
    }
    assert model.calls <= int(re.search(r"\d+", said[0])[0])
    before = model.calls
    analyze(lite, model=model, goals=method, refit=True)
    assert model.calls == before


@pytest.mark.parametrize(
    ("answer", "goal"),
    [
        ("User's goal: Reset a password.", "Reset a password"),
        ("The user's goal is to reset a password.\nThey", "reset a password"),
        ("The goal of the user is tomato care", "tomato care"),
        ("**Goal:**\nReset a password", "Reset a password"),
        ("Goal issues in the savings plan", "Goal issues in the savings plan"),
        ("Change a savings goal: monthly", "Change a savings goal: monthly"),
    ],
)
def test_a_summary_loses_the_echo_of_its_question(answer, goal):
    assert stated_goal(answer) == goal
