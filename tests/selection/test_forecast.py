import pytest

from agentguard.selection.forecast import LEAST_EXAMPLES, VoteForecast, features_of


def after(agent, user):
    return features_of([{"role": "assistant", "content": agent}, {"role": "user", "content": user}])


@pytest.mark.parametrize(
    ("question", "yes", "no"),
    [
        ("Shall I refund order {}?", "Yes, go ahead with {}.", "Wait, what is in {}?"),
        ("要为订单{}退款吗？", "好的，请继续处理{}。", "等等，{}里有什么？"),  # noqa: RUF001
    ],
)
def test_it_learns_what_comes_before_a_write_in_any_script(question, yes, no):
    forecast = VoteForecast()
    for order in range(LEAST_EXAMPLES):
        forecast.learn(after(question.format(order), yes.format(order)), True)
        forecast.learn(after(question.format(order), no.format(order)), False)
    guesses = [forecast.expects_votes(after(question.format(77), a.format(77))) for a in (yes, no)]
    assert guesses == [True, False]


def test_it_predicts_nothing_from_a_few_steps():
    forecast, features = VoteForecast(), after("Shall I?", "Yes.")
    for _ in range(LEAST_EXAMPLES - 1):
        forecast.learn(features, True)
    assert not forecast.expects_votes(features)


def test_it_follows_a_change_in_the_agent():
    forecast, features = VoteForecast(), after("Shall I?", "Yes.")
    for needed_votes in [True] * 500 + [False] * 10:
        forecast.learn(features, needed_votes)
    assert not forecast.expects_votes(features)


@pytest.mark.parametrize(
    "calls", ["text", 5, [None], [object()], {"function": 1}, [{"function": 1}]]
)
def test_a_malformed_call_in_the_history_is_no_error(calls):
    assert features_of([{"role": "assistant", "tool_calls": calls}])
