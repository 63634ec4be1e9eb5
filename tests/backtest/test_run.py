from datetime import UTC, datetime

import pytest

from agentguard import Action, Guard, InputError, ToolCall
from agentguard.backtest import CallKey, backtest
from agentguard.backtest.report import Count
from testkit.rules import REFUND_LIMIT, answered, logged, rule

LABELS = {CallKey("fine", 3): True, CallKey("large", 3): False, CallKey("unseen", 3): True}


@pytest.fixture
def report(steps):
    guard = Guard(rules=[REFUND_LIMIT], read_only=["lookup"])
    return backtest(guard, steps, LABELS | {CallKey("gone", 1): True})


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("calls", Count(stopped=3, of=4)),
        ("wrong", Count(stopped=1, of=1)),
        ("right", Count(stopped=1, of=2)),
        ("failed", Count(stopped=1, of=1)),
        ("unchecked", 1),
    ],
)
def test_a_rule_is_counted_among_the_calls_that_it_covers(report, field, expected):
    assert getattr(report.rules["limit"], field) == expected


def test_each_tool_is_counted(report):
    assert {tool: t.calls.stopped for tool, t in report.tools.items()} == {"lookup": 0, "refund": 3}


def test_labels_that_name_no_call_are_counted(report):
    assert report.unmatched_labels == 1


def test_the_text_shows_an_example_with_its_label(report):
    assert 'large (message 3, labelled wrong): refund(order="A", amount=11)' in str(report)


def test_only_the_call_at_fault_counts_as_stopped(steps_of):
    action = Action(tool_calls=[ToolCall(name="act", arguments={"n": n}) for n in (1, 9)])
    guard = Guard(rules=[rule("args.n < 5", effect="block")])
    report = backtest(guard, steps_of(logged("c", [action.to_message()])))
    assert [call.outcome for call in report.calls] == ["run", "block"]


def test_other_signals_are_counted_too(steps_of):
    steps = steps_of(logged("c", answered("act", "Done."), answered("act", "Done.")))
    assert backtest(Guard(), steps).signals["repeat"].calls == Count(stopped=1, of=2)


def test_a_tool_that_always_needs_approval_counts_as_stopped(steps):
    report = backtest(Guard(per_tool={"refund": "always"}), steps)
    assert report.signals["per_tool"].calls.stopped == 4


def test_a_guard_that_only_observes_is_tested_as_if_it_enforced(steps):
    report = backtest(Guard(rules=[REFUND_LIMIT], mode="observe"), steps)
    assert report.total.calls.stopped == 3


def test_nothing_is_recorded(steps, lite):
    guard = Guard(rules=[REFUND_LIMIT], store=lite, audit_rate=1, on_decision=pytest.fail)
    backtest(guard, steps)
    guard.flush()
    assert lite.ids() == []


@pytest.mark.parametrize(
    ("now", "year"), [(None, 2021), (datetime(2030, 6, 1, tzinfo=UTC).timestamp(), 2030)]
)
def test_a_step_has_the_time_of_its_conversation_unless_one_is_given(steps_of, now, year):
    steps = steps_of(logged("c", answered("act", "ok"), ended="2021-06-01T00:00:00Z"))
    guard = Guard(rules=[rule(f"now.getFullYear() == {year}")])
    assert backtest(guard, steps, now=now).total.calls.stopped == 0


def test_a_conversations_context_outranks_the_given_one(steps_of):
    steps = steps_of(logged("c", answered("act", "ok"), context={"a": 1}))
    guard = Guard(rules=[rule("context == {'a': 1, 'b': 2}")])
    assert backtest(guard, steps, context={"a": 2, "b": 2}).total.calls.stopped == 0


def test_logged_text_cannot_steer_the_terminal(steps_of):
    steps = steps_of(logged("c\x1b[2J", answered("act\x1b[2J", "ok", note="\x9b2J")))
    text = str(backtest(Guard(rules=[rule("false", "*")]), steps))
    assert text.replace("\n", "").isprintable()


def test_traces_without_calls_are_an_error(steps_of):
    with pytest.raises(InputError, match="no tool call"):
        backtest(Guard(), steps_of(logged("c", [{"role": "assistant", "content": "Hi."}])))


def test_a_backtest_holds_nothing_in_the_live_guard(steps):
    guard = Guard(rules=[rule("context.allowed", "refund", effect="ask")])
    backtest(guard, steps, context={"allowed": False})
    assert backtest(guard, steps, context={"allowed": True}).total.calls.stopped == 0


def test_credentials_stay_out_of_the_examples(steps_of):
    steps = steps_of(logged("c", answered("act", "ok", password="hunter2hunter2")))
    report = backtest(Guard(rules=[rule("false")]), steps)
    assert "hunter2" not in f"{report} {report.model_dump_json()}"
