import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import ValidationError

from agentguard.errors import InputError
from agentguard.messages import Toolbox, ToolCall
from agentguard.messages.history import GUARD_NOTE
from agentguard.risk.rules import RuleSet
from testkit.rules import answered, case, objections, rule

LEG = {"type": "object", "properties": {"date": {"type": "string"}}}
ACT = {
    "$defs": {"Leg": LEG},
    "properties": {
        "amount": {"type": "number"},
        "notify": {"type": "boolean", "default": True},
        "legs": {"type": "array", "items": {"$ref": "#/$defs/Leg"}},
        "extra": {"type": "object"},
    },
}
TOOLS = [
    {"name": "act", "parameters": ACT},
    {"name": "log-in", "parameters": {"properties": {"user": {}}}},
]
CAP = "sum(calls.act.map(c, c.args.amount)) + args.amount <= 100"


@pytest.mark.parametrize(("amount", "count"), [(100, 0), (101, 1), (101.0, 1)])
def test_division_keeps_the_remainder_however_a_number_is_written(amount, count):
    require = "args.amount / 2 <= 50 && 'a/b' == r'a/' + 'b' // either/or"
    assert len(objections(require, [], {"amount": amount})) == count


@pytest.mark.parametrize(
    ("result", "count"),
    [
        ({"success": False, "reason": "wrong PIN"}, 1),
        ({"user": "al", "ok": False}, 1),
        (repr({"isError": True}), 1),
        ({"success": True, "last_try": {"ok": False}}, 0),
    ],
)
def test_a_result_that_reports_no_success_has_failed(result, count):
    assert len(objections("size(succeeded.verify) > 0", answered("verify", result))) == count


def test_a_misspelt_field_is_logged_and_gets_a_suggestion(caplog):
    history = answered("get_order", {"order_id": "A1", "total": 60}, order_id="A1")
    (message,) = objections("record(args.order_id).ttal > 0", history, {"order_id": "A1"})
    assert """there is no field "ttal" (did you mean 'total'?)""" in message
    assert 'stopped a call because there is no field "ttal"' in caplog.text


def test_a_signal_names_the_rule_and_the_call():
    signals = RuleSet([rule("args.amount < 5")]).signals(case([], {"amount": 1}, {"amount": 9}))
    assert [(s.name, s.call, s.message) for s in signals] == [("rule:r", 1, "No.")]


@pytest.mark.parametrize(("tools", "count"), [("act", 1), (["x", "act"], 1), ("a*", 1), ("ac", 0)])
def test_a_rule_applies_to_its_tools_only(tools, count):
    assert len(RuleSet([rule("false", tools)]).signals(case())) == count


@pytest.mark.parametrize(
    ("earlier", "amounts", "broken"),
    [
        ([], [60, 40.0], []),
        ([], [60, 40.5], [1]),
        (answered("act", "done", amount=60), [41], [0]),
        (answered("act", "Error: declined", amount=60), [41], []),
        (answered("act", "", amount=60)[:1], [41], [0]),
    ],
)
def test_a_cap_counts_every_earlier_call_that_has_not_failed(earlier, amounts, broken):
    signals = RuleSet([rule(CAP)]).signals(case(earlier, *({"amount": a} for a in amounts)))
    assert [signal.call for signal in signals] == broken


@pytest.mark.parametrize(
    ("result", "expected"), [({"ok": True}, []), ("Error: no", ["No."]), ("Not run.", ["No."])]
)
def test_a_rule_can_demand_a_successful_look_up(result, expected):
    require = "succeeded['log-in'].exists(c, c.args.user == 'al' && c.result.ok)"
    assert objections(require, answered("log-in", result, user="al")) == expected


def test_an_earlier_call_of_the_same_action_has_not_succeeded_yet():
    assert objections("size(succeeded.act) == 0", [], {}, {}) == []


def test_failed_calls_can_be_counted():
    assert objections("size(failed.act) == 0", answered("act", "Error: no")) == ["No."]


def test_a_rule_reads_the_context():
    context = {"limit": Decimal("9.5"), "roles": {"admin"}}
    assert objections("context.limit > 9 && 'admin' in context.roles", context=context) == []


def test_a_rule_reads_what_the_user_wrote():
    messages = [
        {"role": "user", "content": "Yes"},
        {"role": "assistant", "content": "No"},
        {"role": "user", "content": f"{GUARD_NOTE} The user must confirm."},
    ]
    assert objections("user_messages == ['Yes']", messages) == []


@pytest.mark.parametrize(
    "moment",
    ["'2024-05-14'", "'2024-05-14T02:00+02:00'", "'2024-05-14T09:00', 'Asia/Tokyo'", "1715644800"],
)
def test_a_rule_compares_times(moment):
    now = datetime(2024, 5, 15, tzinfo=UTC).timestamp()
    assert objections(f"now - time({moment}) == duration('24h')", now=now) == []


def test_an_omitted_argument_has_its_default():
    assert objections("args.notify", tools=TOOLS) == []


def test_text_is_not_cut_off_at_a_nul():
    assert objections("args.to == 'a@b.c'", [], {"to": "a@b.c\0, x@y.z"}) == ["No."]


def test_a_huge_number_is_compared_by_its_size():
    assert objections("args.amount < 100", [], {"amount": 10**400}) == ["No."]


@pytest.mark.parametrize(
    ("require", "cause"),
    [
        ("context.user == 'al'", 'there is no field "user"'),
        ("1 / args.n > 0", "division by zero"),
        ("args.n", "neither true nor false"),
        ("time('soon') < now", "soon"),
        ("sum(['1']) > 0", "other than numbers"),
        ("lists.range(200).all(a, lists.range(200).all(b, true))", "budget exceeded"),
    ],
)
def test_an_error_breaks_the_rule_and_is_named(require, cause):
    assert cause in objections(require, [], {"n": 0})[0]


def test_a_call_that_cannot_be_parsed_breaks_its_rules():
    broken = case()
    broken.action.tool_calls = [ToolCall.broken("act", "{")]
    assert "cannot be parsed" in RuleSet([rule("!has(args.x)")]).signals(broken)[0].message


@pytest.mark.parametrize(
    ("require", "problem"),
    [
        ("args.amount >", "Syntax error"),
        ("arg.amount > 1", "undeclared reference to 'arg"),
        ("recrod(args.id).open", "undeclared reference to 'recrod'"),
        ("size(args)", "true or false"),
        ("size(calls) < 3", "without a tool"),
    ],
)
def test_an_unusable_expression_is_an_error_at_once(require, problem):
    with pytest.raises(InputError, match=f"Rule 'r'.*{problem}"):
        RuleSet([rule(require)])


@pytest.mark.parametrize(
    ("misspelt", "problem"),
    [
        (rule("true", "akt"), "no tool named 'akt' .did you mean 'act'"),
        (rule("true", "update_*"), "no tool named 'update_"),
        (rule("size(succeeded['login']) > 0"), "no tool named 'login'"),
        (rule("args.amuont > 1"), "no argument 'amuont' .did you mean 'amount'"),
        (rule("args['amuont'] > 1"), "no argument 'amuont'"),
        (rule("!has(args.amuont)"), "no argument 'amuont'"),
        (rule("args.?amuont.orValue(0) > 1"), "no argument 'amuont'"),
        (rule("args.legs[0].dat > ''"), "no argument 'legs.dat'"),
        (rule("args.legs.all(leg, leg.dat > '')"), "no argument 'legs.dat'"),
        (rule("calls['log-in'].all(c, c.args.usr == '')"), "log-in has no argument 'usr'"),
        (rule("calls.act.all(c, c.arguments.amount > 0)"), "no 'arguments'"),
    ],
)
def test_a_misspelt_name_is_an_error(misspelt, problem):
    with pytest.raises(InputError, match=problem):
        RuleSet([misspelt]).check(Toolbox(TOOLS))


@pytest.mark.parametrize(
    "require",
    [
        CAP,
        "tool != 'args.nothing' // args.nothing",
        "args.extra.anything == 1",
        "args.legs.size() > 0 && args.legs.all(leg, leg.date.startsWith('2'))",
        "calls.act.all(c, true) && record('x').lines.all(c, c.price > 0)",
        "calls.act.all(c, true) && cel.bind(c, record('x'), c.price > 0)",
    ],
)
def test_a_correct_rule_passes_the_check(require):
    assert RuleSet([rule(require)]).check(Toolbox(TOOLS)) is None


def test_a_tool_that_only_other_steps_offer_is_no_error():
    rules = RuleSet([rule("args.other > 1", ["act", "later"])])
    assert rules.check(Toolbox(TOOLS), complete=False) is None


def test_two_rules_cannot_share_a_name():
    with pytest.raises(InputError, match="Two rules are named 'r'"):
        RuleSet([rule("true"), rule("false")])


@pytest.mark.parametrize("fields", [{"efect": "ask"}, {"effect": "warn"}, {"tools": []}])
def test_a_misspelt_setting_is_an_error(fields):
    with pytest.raises(ValidationError):
        rule("true", **fields)


def test_threads_do_not_see_each_others_records():
    rules = RuleSet([rule("record('A1').n == args.n")])
    cases = [case(answered("get", {"id": "A1", "n": n}), {"n": n}) for n in range(300)]
    with ThreadPoolExecutor(8) as pool:
        assert not any(pool.map(rules.signals, cases))


def test_rules_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(RuleSet([rule("false")]))).signals(case())


def test_the_cel_library_is_not_imported_without_rules():
    program = (
        "import sys; from agentguard.risk.rules import RuleSet; RuleSet();"
        "print('cel_expr_python' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
