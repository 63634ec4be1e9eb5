"""Testing and saving a change of live settings."""

import pytest

from agentguard import InputError, calibrate
from agentguard.backtest.change import SettingsHistory
from agentguard.store import settings
from testkit.live import CAP, observed_refunds


@pytest.fixture
def history(lite):
    observed_refunds(lite, "shop")
    return SettingsHistory(lite, "shop")


def calibration_of(history):
    decision = settings.latest_decisions(history.store.database, "shop", 1)[0]
    copies = (
        decision.model_copy(update={"conversation_id": str(n), "confidence": 0.8 if n else 0.99})
        for n in range(60)
    )
    return calibrate([(copy, True) for copy in copies], 0.2).model_copy(update={"threshold": 0.8})


def test_a_new_rule_is_backtested_on_its_own_agents_calls(history):
    observed_refunds(history.store, "bank")
    impact = history.preview({"rules.cap": CAP}).impact
    assert [(count.stopped, count.of) for count in impact.stopped] == [(0, 3), (1, 3)]


def test_a_threshold_is_tested_on_the_recorded_confidences(history):
    impact = history.preview({"escalate_below": 0.8}).impact
    assert [count.stopped for count in impact.below_threshold] == [0, 2]


def test_a_calibration_is_tested_on_the_recorded_confidences(history):
    impact = history.preview({"calibration": calibration_of(history)}).impact
    assert [count.stopped for count in impact.below_threshold] == [0, 2]


def test_a_preview_starts_from_the_deployed_settings_and_saves_nothing(history):
    assert history.preview({"mode": "enforce"}).differences == ["mode: observe -> enforce"]
    assert history.versions() == []


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"per_tool.refnud": "always"}, "Did you mean 'refund'"),
        ({"rules.cap": CAP | {"require": "args.amont < 5"}}, "amont"),
        ({"per_tool.refund": "never"}, "would loosen read_only"),
    ],
)
def test_a_mistake_is_not_saved(history, overrides, words):
    with pytest.raises(InputError, match=words):
        history.save(overrides, 0, "operator")


def test_a_change_that_would_void_the_calibration_is_not_saved(history):
    history.save({"calibration": calibration_of(history)}, 0, "operator")
    with pytest.raises(InputError, match="calibration=off"):
        history.save(history.changed({"rules.cap": CAP}), 1, "operator")


def test_a_change_needs_an_author(history):
    with pytest.raises(InputError, match="author"):
        history.save({"mode": "enforce"}, 0, " ")


def test_of_two_changes_to_one_version_only_the_first_is_saved(store):
    history = SettingsHistory(store)
    version = history.save({"audit_rate": 0.5}, 0, "first")
    with pytest.raises(InputError, match="meanwhile"):
        history.save({"audit_rate": 0.1}, 0, "second")
    with pytest.raises(InputError, match="meanwhile"):
        settings.add_version(store.database, None, version, {})
    assert history.overrides_of(1) == {"audit_rate": 0.5}
