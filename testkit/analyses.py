"""Running an analysis on made-up support logs, and checking what it found."""

import json

from sklearn.metrics import adjusted_rand_score

from agentguard.analysis import analyze
from testkit.chats import result, says, support_chat


def analysed(store, conversations, **options):
    store.add(conversations)
    return analyze(store, **options)


def file_of(tmp_path, conversations):
    (tmp_path / "logs.jsonl").write_text("\n".join(json.dumps(c.to_json()) for c in conversations))
    return tmp_path / "logs.jsonl"


def agreement(analysis):
    truth = [finding.id.partition("-")[0] for finding in analysis.conversations]
    return adjusted_rand_score(truth, [finding.goal for finding in analysis.conversations])


def goal_of(analysis, id):
    return next(finding.goal for finding in analysis.conversations if finding.id == id)


def knowing(prompt):
    """A model that knows the made-up goals by their words."""
    question = prompt.messages[-1]["content"]

    def goal(text):
        return (
            "password" if "password" in text.lower() else "parcel" if "parcel" in text else "refund"
        )

    assert "User's goal" not in question
    if "Group A:" in question:
        one, other = question.partition("Group A:")[2].split("Group B:")
        return "Yes" if goal(one) == goal(other) else "No"
    if "This group's goals:" in question:
        return f"Help with a {goal(question.partition('This group')[2])}"
    if "User: " in question:
        return "User's goal: " + question.partition("User: ")[2].partition(" 1")[0]
    return "Yes" if "oodbye" in question else "No"


def broken_refunds(count=8, start=100, **fields):
    """Return refund chats whose tool fails with one error, at message 3, but which end politely."""
    chats = [support_chat("refund", number, **fields) for number in range(start, start + count)]
    for number, chat in enumerate(chats):
        chat.messages[4:6] = result(f"Error: card {4000 + number} expired"), says("Sorry. More?")
    return chats
