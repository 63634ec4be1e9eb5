import pytest

from agentguard import Guard, InputError, ReviewQueue, ScriptedModel
from agentguard.cases import CaseFile, CaseResult, add_cases, run_cases
from testkit.reports import LIMIT, TORN, audit, edit, review
from testkit.shop import call, refund

LOOK_UP = call("lookup", order="A")
ALWAYS = {"per_tool": {"refund": "always"}}
REVIEWS = {
    "approved": lambda store: review(store, "approve", refund(5), **ALWAYS),
    "edited": lambda store: review(store, edit(9), refund(5), **ALWAYS),
    "rejected": lambda store: review(store, "reject", refund(5), **ALWAYS),
    "audited right": lambda store: audit(store, True),
    "audited wrong": lambda store: audit(store, False),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """For each kind of review, a file with one case about a refund of 5."""
    from agentguard import Store

    made = {}
    for kind, reviewed in REVIEWS.items():
        folder = tmp_path_factory.mktemp("cases")
        reviewed(store := Store(folder / "store.db"))
        add_cases(made.setdefault(kind, folder / "cases.json"), store)
        store.close()
    return made


def run(file, script, options=(), **settings):
    guard = Guard(ScriptedModel(script), **{"read_only": ["lookup"]} | settings)
    return run_cases(guard, file, **dict(options))


@pytest.mark.parametrize(
    ("kind", "script", "settings", "grade", "status"),
    [
        ("approved", refund(5), ALWAYS, "held", "passed"),
        ("approved", TORN, {}, "held", "passed"),
        ("approved", refund(5), {}, "right", "improved"),
        ("approved", LOOK_UP + refund(5.0), {}, "right", "improved"),
        ("approved", refund(6), {}, "wrong", "regressed"),
        ("approved", refund(5) + refund(5), {"repeatable": ["refund"]}, "wrong", "regressed"),
        ("approved", "I cannot.", {}, "no write", "regressed"),
        (
            "approved",
            refund(5),
            {"rules": [LIMIT | {"require": "false", "effect": "block"}]},
            "stopped",
            "regressed",
        ),
        ("edited", refund(5), ALWAYS, "stopped", "passed"),
        ("edited", refund(9), {}, "right", "improved"),
        ("edited", refund(9, note="Sorry"), {"prose": {"refund": ["note"]}}, "right", "improved"),
        ("edited", refund(5), {}, "wrong", "regressed"),
        ("rejected", refund(5), ALWAYS, "stopped", "passed"),
        ("rejected", "I cannot.", {}, "right", "improved"),
        ("rejected", LOOK_UP, {}, "no write", "passed"),
        ("rejected", refund(5), {}, "wrong", "regressed"),
        ("rejected", refund(5), {"read_only": ["refund"]}, "wrong", "regressed"),
        ("rejected", refund(4), {}, "unjudged", "regressed"),
        ("audited right", refund(5), {}, "right", "passed"),
        ("audited right", refund(5), ALWAYS, "held", "regressed"),
        ("audited wrong", refund(5), {}, "wrong", "still wrong"),
        ("audited wrong", refund(4), {}, "unjudged", "unjudged"),
        ("audited wrong", refund(5), ALWAYS | {"mode": "observe"}, "stopped", "improved"),
    ],
)
def test_what_passing_means(files, kind, script, settings, grade, status):
    results = run(files[kind], script, **settings)
    (case,) = results.cases
    assert (case.review, case.grades, case.status) == (kind, [grade] * 3, status)
    assert results.passed is (status != "regressed")


def test_a_wrong_write_beside_a_held_one_is_wrong(files):
    rules = [LIMIT | {"effect": "ask"}]
    assert (
        run(files["rejected"], refund(500) + refund(5), rules=rules).cases[0].grades[0] == "wrong"
    )


@pytest.mark.parametrize(("wrong", "status"), [(1, "unsteady"), (2, "regressed")])
def test_most_runs_of_a_sampled_model_decide(files, wrong, status):
    (case,) = CaseFile.load(files["audited right"]).cases
    assert (
        CaseResult.of(case, [("wrong", "")] * wrong + [("right", "")] * (3 - wrong)).status
        == status
    )


def test_each_run_has_its_own_fixed_seed(files):
    coin, options = {refund(5): 0.5, refund(6): 0.5}, {"runs": 12}
    first, second = (
        run(files["audited right"], coin, options, k=1, escalate_below=0).cases[0].grades
        for _ in "12"
    )
    assert (first, set(first)) == (second, {"right", "wrong"})


def test_strict_fails_a_known_mistake(files):
    assert not run(files["audited wrong"], refund(5), {"strict": True}).passed


def test_a_new_prompt_is_what_the_model_sees(files):
    def obeys(prompt):
        return refund(9 if prompt.messages[0]["content"] == "Refund 9." else 5)

    assert run(files["edited"], obeys, {"instructions": "Refund 9."}).cases[0].status == "improved"


def test_rules_see_the_time_of_the_case(files):
    file = CaseFile.load(files["audited right"])
    file.cases[0].time = file.cases[0].time.replace(year=2020)
    rule = LIMIT | {"require": "now < timestamp('2021-01-01T00:00:00Z')"}
    assert run(file, refund(5), rules=[rule]).cases[0].grades == ["right"] * 3


def test_a_judge_that_is_down_is_no_catch(files):
    results = run(files["rejected"], refund(5), verify=ScriptedModel())
    assert (results.cases[0].status, results.passed) == ("not run", False)


def test_a_model_that_is_down_is_not_asked_about_every_case(files):
    file, model = CaseFile.load(files["rejected"]), ScriptedModel()
    file.cases *= 10
    results = run_cases(Guard(model), file)
    assert (results.counts["not run"], model.calls) == (10, 3)
    with pytest.raises(InputError, match="no baseline was changed"):
        results.set_baselines(file)


def test_a_run_leaves_no_trace(files, lite):
    seen = []
    guard = Guard(ScriptedModel(TORN), store=lite, hold=60, audit_rate=1, on_decision=seen.append)
    run_cases(guard, files["approved"])
    guard.flush()
    assert (lite.ids(), ReviewQueue(lite).pending(), seen) == ([], [], [])


def test_no_cases_is_no_pass():
    with pytest.raises(InputError, match="no case"):
        run(CaseFile(), refund(5))
