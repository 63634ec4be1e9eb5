import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard import Guard, InputError, ModelError, ScriptedModel
from agentguard.backtest import backtest, draft_rules
from agentguard.backtest.drafting import as_toml
from agentguard.risk.rules import Rule
from testkit.rules import REFUND_LIMIT, answered, logged, refund_log, rule
from testkit.shop import TOOLS

GOOD = Rule(**REFUND_LIMIT)


def answer(*rules):
    tables = (r if isinstance(r, str) else as_toml(r) for r in rules)
    return "Here they are.\n```toml\n" + "\n\n".join(tables) + "\n```"


def changed(require):
    return GOOD.model_copy(update={"require": require})


def draft(steps, *answers):
    """Return the draft, and the last message of each request."""
    asked = []

    def reply(prompt):
        asked.append(prompt.messages[-1]["content"])
        return answers[min(len(asked), len(answers)) - 1]

    model = ScriptedModel(reply, remote=True)
    return draft_rules(model, steps, lambda rules: backtest(Guard(rules=rules), steps)), asked


def test_the_draft_is_a_configuration_that_loads(steps, tmp_path):
    (tmp_path / "drafted.toml").write_text(str(draft(steps, answer(GOOD))[0]))
    assert Guard(config=tmp_path / "drafted.toml").config.gate.rules == (GOOD,)


def test_each_rule_is_shown_with_its_backtest(steps):
    assert "# Stops 3 of 4 (75%) calls" in str(draft(steps, answer(GOOD))[0])


@pytest.mark.parametrize("part", ["Never refund more", '"name": "refund"', '"total": 10'])
def test_the_model_sees_the_instructions_the_tools_and_sample_results(steps, part):
    assert part in draft(steps, answer(GOOD))[1][0]


def test_credentials_in_the_samples_are_masked(steps_of):
    log = refund_log() + logged("c", answered("log_in", {"password": "hunter2hunter2"}))
    [request] = draft(steps_of(log, instructions="Be careful."), answer(GOOD))[1]
    assert "password" in request
    assert "hunter2" not in request


@pytest.mark.parametrize(
    ("faulty", "problem"),
    [
        (changed("args.amuont < 5"), "no argument 'amuont'"),
        (changed("args.amount <"), "Syntax error"),
        (changed("record(args.order).totl > 0"), 'there is no field "totl"'),
        ("[[rules]]\nname = 'limit'\nrequire = oops", "'limit' is not valid TOML"),
        ("[[rules]]\nname = 'limit'", "tools: Field required"),
        ("", "no [[rules]] table"),
    ],
)
def test_the_model_is_shown_its_error_and_corrects_it(steps_of, faulty, problem):
    steps = steps_of(refund_log(), TOOLS, "Be careful.")
    drafted, asked = draft(steps, answer(faulty), answer(GOOD))
    assert problem in asked[1]
    assert [each.rule for each in drafted.rules] == [GOOD]


def test_a_rule_that_stays_unusable_is_left_out_after_two_corrections(steps):
    broken = rule("nonsense", "refund")
    drafted, asked = draft(steps, answer(GOOD, broken), answer(broken))
    assert (len(asked), len(drafted.rules), len(drafted.errors)) == (3, 1, 1)


def test_a_rule_that_the_model_gives_up_is_still_reported(steps):
    drafted, _ = draft(steps, answer(GOOD, rule("nonsense", "refund")), "I cannot correct it.")
    assert "Rule 'r' has an unusable expression" in str(drafted)


def test_a_rule_that_stops_most_calls_carries_a_warning(steps):
    drafted, _ = draft(steps, answer(rule("false", "*")))
    assert drafted.rules[0].warning == "The rule stops most calls."


def test_no_usable_rule_is_an_error(steps):
    with pytest.raises(ModelError, match="no usable rule"):
        draft(steps, "I would rather not.")


def test_traces_without_instructions_are_an_error(steps_of):
    with pytest.raises(InputError, match="--instructions"):
        draft(steps_of(refund_log()), answer(GOOD))


@given(st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from("'\"\\\n"), max_size=20))
def test_any_text_survives_being_written_as_toml(text):
    written = rule(f"a{text}z", ["a", "b"], message=f"a{text}z")
    assert Rule(**tomllib.loads(as_toml(written))["rules"][0]) == written
