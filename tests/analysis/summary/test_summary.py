import re

from agentguard.analysis import analyze
from testkit.analyses import analysed, goal_of
from testkit.chats import says, support_logs


def test_giving_up_that_is_learned_as_an_ending_is_noted_and_outcomes_show_it(lite, tmp_path):
    logs = support_logs()
    failed = [c for c in logs if c.id.startswith("password") and len(c.messages) == 8][:20]
    for conversation in failed:
        conversation.messages[5:] = [says("I can't reach that system.")]
    analysis = analysed(lite, logs)
    (goal,) = [goal for goal in analysis.goals if goal.id == goal_of(analysis, "password-1")]
    (note,) = analysis.notes
    assert note.startswith("20 count as finished")
    assert f"20 of them in {goal.name!r}" in note
    assert "succeeded" not in str(analysis)
    rows = [f"{c.id},{c not in failed}" for c in logs]
    (tmp_path / "outcomes.csv").write_text("\n".join(["id,success", *rows]))
    analysis = analyze(lite, outcomes=tmp_path / "outcomes.csv")
    assert analysis.notes == []
    assert re.search(rf"{goal.name} .* 33% \(19% to 51%\)", str(analysis))


def test_known_failures_count_in_the_ranking(lite):
    logs = support_logs(12, ["refund"]) + support_logs(8, ["weather"])
    outcomes = {log.id: log.id.startswith("refund") for log in logs}
    assert analysed(lite, logs, outcomes=outcomes).goals[0].success.value == 0
