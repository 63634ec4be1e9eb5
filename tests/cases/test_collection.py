import pytest

from agentguard import InputError, ReviewQueue
from agentguard.cases import CaseFile, add_cases
from testkit.chats import says, user
from testkit.reports import TORN, audit, edit, hold, record, review
from testkit.shop import ASK, TOOLS, call, refund
from testkit.stores import KEY

ALWAYS = {"per_tool": {"refund": "always"}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cases.json"


def amounts(actions):
    return [[call.arguments["amount"] for call in action] for action in actions]


@pytest.mark.parametrize(
    ("verdict", "kind", "right", "wrong"),
    [
        ("approve", "approved", [[5, 6]], []),
        ({"type": "respond", "message": "No."}, "rejected", [], [[5, 6]]),
        ({"calls": [{"type": "approve"}, {"type": "reject"}]}, "rejected", [[5]], [[6]]),
        (
            {
                "calls": [
                    {"type": "edit", "arguments": {"order": "A", "amount": 9}},
                    {"type": "approve"},
                ]
            },
            "edited",
            [[9, 6]],
            [[5]],
        ),
    ],
)
def test_a_case_has_the_reviewers_answer(lite, path, verdict, kind, right, wrong):
    script = call("lookup", order="A") + refund(5) + refund(6)
    review(lite, verdict, script, read_only=["lookup"], **ALWAYS)
    (case,) = add_cases(path, lite).cases
    assert (case.review, amounts(case.right), amounts(case.wrong)) == (kind, right, wrong)


def test_a_picked_candidate_is_the_right_action(lite, path):
    decision = review(lite, {"type": "pick", "index": 1})
    (case,) = add_cases(path, lite).cases
    picked = decision.candidates[1].action.tool_calls[0].arguments
    assert (case.right[0][0].arguments, case.baseline) == (picked, "held")


def test_an_observed_audit_judges_both_actions(lite, path):
    def script(prompt):
        return next(steps)

    steps = iter([refund(500), refund(5)])
    _, decision = record(lite, script, mode="observe", audit_rate=1)
    ReviewQueue(lite).label(decision.id, False, reviewer="support", guard_correct=True)
    (case,) = add_cases(path, lite).cases
    assert (amounts(case.right), amounts(case.wrong), case.baseline) == ([[5]], [[500]], "right")


def test_a_case_has_the_whole_conversation_and_every_tool(store, path):
    turns = [turn(f"Message {at}.") for at in range(20) for turn in (says, user)]
    messages = [{"role": "system", "content": "Be brief."}, user("Hello."), *turns]
    review(store, "reject", lambda prompt: refund(5), messages=messages, **ALWAYS)
    add_cases(path, store)
    file = CaseFile.load(path)
    prompt = file.prompt_of(file.cases[0])
    assert (list(prompt.messages), list(prompt.tools.schemas)) == (messages, ["refund", "lookup"])


@pytest.mark.parametrize("deliver", [True, False])
def test_a_secret_never_reaches_the_file(lite, path, deliver):
    options = {"messages": [user(f"My key is {KEY}")], "deliver": deliver, **ALWAYS}
    for verdict in ("approve", {"type": "reject", "message": KEY}, edit(9, note=KEY)):
        review(lite, verdict, refund(5, note=KEY), **options)
    assert len(add_cases(path, lite).cases) == 2 + deliver
    assert KEY not in path.read_text()


def test_adding_again_keeps_the_files_own_cases(lite, path):
    review(lite, "reject")
    add_cases(path, lite)
    path.write_text(path.read_text().replace('"stopped"', '"right"'))
    audit(lite, True)
    assert [case.review for case in add_cases(path, lite).cases] == ["audited right"]
    assert CaseFile.load(path).cases[0].baseline == "right"


def test_mistakes_are_not_crowded_out_and_twins_count_once(lite, path):
    audit(lite, False, refund(1))
    audit(lite, False, refund(2))
    for amount in (3, 4, 5, 5):
        audit(lite, True, refund(amount))
    cases = add_cases(path, lite, limit=4).cases
    assert [amounts(case.right or case.wrong)[0][0] for case in cases] == [2, 5, 1, 4]


def test_what_cannot_be_a_case_is_named(lite, path):
    hold(lite)
    audit(lite, None)
    review(lite, "approve", {"Yes.": 0.4, "No.": 0.3, "Maybe.": 0.3}, guard_replies=True)
    with pytest.raises(InputError, match="Left out: 1 where the action is a text"):
        add_cases(path, lite)
    assert not path.exists()


def test_a_step_that_only_an_earlier_review_stopped_is_no_case(lite, path):
    steps = iter([TORN, refund(5)])
    guard, first = record(lite, lambda prompt: next(steps), audit_rate=1)
    second = guard.decide(ASK, TOOLS, conversation_id=first.conversation_id)
    guard.flush()
    ReviewQueue(lite).label(second.id, False, reviewer="support")
    with pytest.raises(InputError, match="only because of an earlier review"):
        add_cases(path, lite)


def test_two_agents_do_not_share_a_file(lite, path):
    review(lite, "reject", agent="billing")
    review(lite, "approve", agent="returns")
    with pytest.raises(InputError, match="several agents"):
        add_cases(path, lite)
    assert [case.review for case in add_cases(path, lite, agent="billing").cases] == ["rejected"]
